# Stage 2: reading and detection, at rising resolutions. Give it init_from=runs/stage1.
model: tiny
data:
  global_batch_size: 32
  resolutions: [64, 80, 96]  # the tiny model starts at 48
  train:
    screenshot_parsing: {extends: demo/screenshot_parsing.yaml}
    split_ocr: {extends: demo/split_ocr.yaml}
    detection: {extends: demo/detection.yaml}
  eval:
    ocr: {extends: demo/split_ocr.yaml}
    detection: {extends: demo/detection.yaml, metrics: [ap50]}
optimizer: {lr: 1.5e-3}
trainer: {max_steps: 900}
