# MSVD captions. data_dir holds video/, training_label.json and testing_label.json.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: &train {_target_: palix.data.sources.Msvd, folder: "${...data_dir}", split: train}
  eval: {<<: *train, split: test}
prompt: Generate video caption in {lang}
metrics: [cider]
max_resolution: 224
frames: 16
decoding: {max_tokens: 48, beams: 3}
