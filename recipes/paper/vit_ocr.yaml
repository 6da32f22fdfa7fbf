# The ViT's classification and OCR co-training. The paper gives neither the ratio nor the length.
extends: paper/base.yaml
trains: vision
data:
  global_batch_size: 4096
  train:
    classes: {_target_: palix.datamodules.ImageTags, source: "${data_dir}/classes.parquet"}
    ocr: {_target_: palix.datamodules.ImageTags, source: "${data_dir}/ocr.parquet"}
trainer: {max_steps: 100000}
