# Detection. For your own, set the source of both tasks to a file with the columns image and boxes.
extends: finetune/base.yaml
data:
  train:
    demo:
      _target_: palix.datamodules.Detection
      source: {_target_: palix.data.demo.Scenes}
      augment: {flip: true}
  eval:
    demo:
      _target_: palix.datamodules.Detection
      source: {_target_: palix.data.demo.Scenes, split: eval, size: 128}
