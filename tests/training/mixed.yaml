# Text, episodes and video on a very small model, whose sizes no number of ranks divides evenly.
model:
  vision:
    name: timm/vit_tiny_patch16_224
    pretrained: false
    options: {img_size: 16, patch_size: 8, embed_dim: 20, depth: 2, num_heads: 2, mlp_ratio: 2}
  backbone:
    shape: {width: 25, heads: 2, head_width: 8, hidden_width: 35, encoder_layers: 2, decoder_layers: 2}
  image_codes: 3
data:
  global_batch_size: 6
  micro_batch_tokens: 100
  train:
    text:
      _target_: palix.datamodules.SpanCorruption
      source: {_target_: palix.data.demo.Sentences, size: 50}
    episodes:
      _target_: palix.datamodules.Captioning
      source: {_target_: palix.data.demo.Scenes, size: 50}
      shots: {count: 2, at_least: 0}
    video:
      _target_: palix.datamodules.Captioning
      source: {_target_: palix.data.demo.Clips, size: 50}
      frames: 3
optimizer: {lr: 3e-3, warmup_steps: 2}
trainer: {max_steps: 6, accelerator: cpu, precision: 32-true, log_every_n_steps: 1}
