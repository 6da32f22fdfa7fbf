# Reading. For your own, set the source of both tasks to a file with the columns image and ocr (or words).
extends: finetune/base.yaml
data:
  train:
    demo:
      _target_: palix.datamodules.SplitOCR
      source: {_target_: palix.data.demo.Scenes}
      from_start: 0.5
  eval:
    demo:
      _target_: palix.datamodules.SplitOCR
      source: {_target_: palix.data.demo.Scenes, split: eval, size: 128}
