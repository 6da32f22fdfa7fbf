_target_: palix.datamodules.Captioning
source:
  train: {_target_: palix.data.demo.Clips}
  eval: {_target_: palix.data.demo.Clips, split: eval, size: 256}
prompt: Generate video caption in {lang}
frames: 4
decoding: {max_tokens: 16}
