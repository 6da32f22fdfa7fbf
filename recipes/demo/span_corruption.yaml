_target_: palix.datamodules.SpanCorruption
source:
  train: {_target_: palix.data.demo.Sentences}
  eval: {_target_: palix.data.demo.Sentences, split: eval, size: 256}
decoding: {max_tokens: 24}
