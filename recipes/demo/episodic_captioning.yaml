_target_: palix.datamodules.EpisodicCaptioning
source:
  train: {_target_: palix.data.demo.Names}
  eval: {_target_: palix.data.demo.Names, split: eval, size: 256}
metrics: [exact_match]
decoding: {max_tokens: 8}
