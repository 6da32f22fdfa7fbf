# The paper's shapes, with random weights: neither ViT-22B nor the 32B UL2 is public.
vision:
  name: timm/vit_huge_patch14_xp_224  # parallel blocks, QK-norm and RMSNorm, as in ViT-22B
  pretrained: false
  options: {embed_dim: 6144, depth: 48, num_heads: 48, class_token: false, global_pool: ""}
backbone:
  # The paper gives only the depth. UL2's width with mT5's vocabulary comes to its 32B.
  tokenizer: google/mt5-small
  shape:
    {width: 4096, heads: 16, head_width: 256, hidden_width: 16384, encoder_layers: 50, decoder_layers: 50, vocabulary: 250112}
image_codes: 8192
