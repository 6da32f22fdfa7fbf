# Video captions. For your own, set the source of both tasks to a file with the columns video and caption.
extends: finetune/base.yaml
data:
  train:
    demo:
      _target_: palix.datamodules.Captioning
      source: {_target_: palix.data.demo.Clips}
      frames: 4
  eval:
    demo:
      _target_: palix.datamodules.Captioning
      source: {_target_: palix.data.demo.Clips, split: eval, size: 128}
      frames: 4
