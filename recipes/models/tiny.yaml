# Random weights and no download: for trying things, and for tests.
vision:
  name: timm/vit_tiny_patch16_224
  pretrained: false
  options: {img_size: 48, patch_size: 8, embed_dim: 96, depth: 1, num_heads: 2, mlp_ratio: 2}
backbone:
  shape: {width: 128, heads: 4, head_width: 32, hidden_width: 256, encoder_layers: 2, decoder_layers: 2}
