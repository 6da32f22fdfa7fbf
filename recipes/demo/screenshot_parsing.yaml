_target_: palix.datamodules.ScreenshotParsing
source:
  train: {_target_: palix.data.demo.Pages}
  eval: {_target_: palix.data.demo.Pages, split: eval, size: 256}
metrics: [exact_match, cer]
decoding: {max_tokens: 64}
