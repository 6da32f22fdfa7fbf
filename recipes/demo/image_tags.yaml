_target_: palix.datamodules.ImageTags
source:
  train: {_target_: palix.data.demo.Scenes}
  eval: {_target_: palix.data.demo.Scenes, split: eval, size: 256}
