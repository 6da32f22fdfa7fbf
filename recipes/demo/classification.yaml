_target_: palix.datamodules.Classification
source:
  train: {_target_: palix.data.demo.Scenes}
  eval: {_target_: palix.data.demo.Scenes, split: eval, size: 256}
evaluation: rank
