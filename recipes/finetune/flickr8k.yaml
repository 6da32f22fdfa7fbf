# Captions for Flickr8k, on two CPU cores: palix fit finetune/flickr8k.yaml data_dir=FOLDER
data_dir: ???
model:
  extends: models/small.yaml
  vision: {pool: 2}  # 49 image tokens in place of 196: more images in the same time
data:
  global_batch_size: 24
  train:
    flickr8k:
      _target_: palix.datamodules.Captioning
      source: {_target_: palix.data.sources.Flickr8k, folder: "${data_dir}", split: train}
      targets_per_image: 2
  eval:
    flickr8k:
      _target_: palix.datamodules.Captioning
      source: {_target_: palix.data.sources.Flickr8k, folder: "${data_dir}", split: dev}
      metrics: [cider, bleu]
      decoding: {max_tokens: 32, beams: 3}
optimizer: {lr: 7e-4}
parts:
  projector: {lr: 2e-3}
  embeddings: {frozen: true}
trainer: {max_time: "00:00:09:00"}
