# Classes. For your own, set the source of both tasks to a file with the columns image and label.
extends: finetune/base.yaml
data:
  train:
    demo:
      _target_: palix.datamodules.Classification
      source: {_target_: palix.data.demo.Scenes}
  eval:
    demo:
      _target_: palix.datamodules.Classification
      source: {_target_: palix.data.demo.Scenes, split: eval, size: 128}
      evaluation: rank
