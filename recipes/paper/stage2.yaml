# Stage 2: reading and detection at rising resolutions. The paper does not give its length.
extends: paper/base.yaml
data:
  global_batch_size: 1024
  resolutions: [448, 672, 756]
  train:
    screenshot_parsing: {_target_: palix.datamodules.ScreenshotParsing, source: "${data_dir}/screenshots.parquet"}
    split_ocr: {_target_: palix.datamodules.SplitOCR, source: "${data_dir}/ocr.parquet"}
    detection:
      _target_: palix.datamodules.Detection
      source: ${data_dir}/boxes.parquet
      order: random
      augment: {flip: true, zoom: [0.3, 2.0]}
      max_resolution: 672
trainer: {max_steps: 30000}
