# ImageNet-v2, with a folder per class number. Evaluate a model tuned on ImageNet.
extends: imagenet_sketch.yaml
