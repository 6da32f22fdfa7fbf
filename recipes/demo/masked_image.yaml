_target_: palix.datamodules.MaskedImage
source:
  train: {_target_: palix.data.demo.Scenes}
  eval: {_target_: palix.data.demo.Scenes, split: eval, size: 256}
mask: 0.1
decoding: {max_tokens: 8}
image_tokenizer:
  _target_: palix.data.image_tokens.PatchCodebook
  source: {_target_: palix.data.demo.Scenes}
  codes: 64
  grid: 6
