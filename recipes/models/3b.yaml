# 3.3B parameters: SigLIP's 400M ViT and Flan-T5 XL.
vision: {name: timm/vit_so400m_patch14_siglip_224.v2_webli}
backbone: {name: google/flan-t5-xl}
