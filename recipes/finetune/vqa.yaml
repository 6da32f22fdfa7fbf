# Questions. For your own, set the source of both tasks to a file with the columns image, question and answer.
extends: finetune/base.yaml
data:
  train:
    demo:
      _target_: palix.datamodules.VQA
      source: {_target_: palix.data.demo.Scenes}
  eval:
    demo:
      _target_: palix.datamodules.VQA
      source: {_target_: palix.data.demo.Scenes, split: eval, size: 128}
