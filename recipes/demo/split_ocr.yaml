_target_: palix.datamodules.SplitOCR
source:
  train: {_target_: palix.data.demo.Scenes}
  eval: {_target_: palix.data.demo.Scenes, split: eval, size: 256}
decoding: {max_tokens: 8}
metrics: [exact_match, wer]
