# ImageNet-R, with a folder per synset. Evaluate a model tuned on ImageNet.
_target_: palix.datamodules.Classification
data_dir: ${data_dir}
source:
  eval: {_target_: palix.data.sources.ImageNet, folder: "${...data_dir}", classes: r}
prompt: Classify this image
metrics: [top1]
max_resolution: 756
decoding: {max_tokens: 32}
