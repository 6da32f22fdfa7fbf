extends: mixed.yaml
data:
  eval:
    captions:
      _target_: palix.datamodules.Captioning
      source: {_target_: palix.data.demo.Scenes, split: eval, size: 7}
      decoding: {max_tokens: 4}
trainer: {val_check_interval: 3}
