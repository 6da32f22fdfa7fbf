_target_: palix.datamodules.VideoSplitCaptioning
source:
  train: {_target_: palix.data.demo.Clips}
  eval: {_target_: palix.data.demo.Clips, split: eval, size: 256}
decoding: {max_tokens: 16}
