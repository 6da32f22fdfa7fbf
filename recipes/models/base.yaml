# 335M parameters.
vision: {name: google/vit-base-patch16-224}
backbone: {name: google/flan-t5-base}
