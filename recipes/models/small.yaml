# 99M parameters. Fine-tunes on a laptop.
vision: {name: timm/vit_small_patch16_224.augreg_in21k_ft_in1k}
backbone: {name: google/flan-t5-small}
