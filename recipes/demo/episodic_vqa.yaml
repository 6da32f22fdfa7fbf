_target_: palix.datamodules.EpisodicVQA
source:
  train: {_target_: palix.data.demo.Names}
  eval: {_target_: palix.data.demo.Names, split: eval, size: 256}
decoding: {max_tokens: 8}
