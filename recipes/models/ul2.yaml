# 20B parameters: SigLIP's 400M ViT and the public UL2.
vision: {name: timm/vit_so400m_patch14_siglip_224.v2_webli}
backbone: {name: google/ul2}
