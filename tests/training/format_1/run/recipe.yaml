callbacks:
  generation:
    _target_: palix.callbacks.Generation
  label_scoring:
    _target_: palix.callbacks.LabelScoring
  detection:
    _target_: palix.callbacks.Detection
trainer:
  precision: 32-true
  gradient_clip_val: 1.0
  log_every_n_steps: 1
  num_sanity_val_steps: 0
  enable_model_summary: false
  max_steps: 4
  accelerator: cpu
model:
  vision:
    name: timm/vit_tiny_patch16_224
    pretrained: false
    options:
      img_size: 16
      patch_size: 8
      embed_dim: 4
      depth: 1
      num_heads: 2
      mlp_ratio: 2
  backbone:
    shape:
      width: 6
      heads: 2
      head_width: 4
      hidden_width: 8
      encoder_layers: 1
      decoder_layers: 1
  image_codes: 3
data:
  global_batch_size: 2
  micro_batch_tokens: 1000
  train:
    text: null
    episodes: null
    video: null
    recital:
      _target_: tests.training.probes.Recite
      source:
      - question: a
        words: 1
      - question: red
        words: 199
optimizer:
  lr: 0.05
  warmup_steps: 2
run_dir: run
