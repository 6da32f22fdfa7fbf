# ImageNet-Sketch, with a folder per synset. Evaluate a model tuned on ImageNet.
extends: imagenet_r.yaml
source: {eval: {classes: all}}
