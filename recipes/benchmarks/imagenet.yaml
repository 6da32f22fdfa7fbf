# ImageNet, with a folder per synset in train/ and val/. For loose validation images, set source.eval.solution.
_target_: palix.datamodules.Classification
data_dir: ${data_dir}
source:
  train: {_target_: palix.data.sources.ImageNet, folder: "${...data_dir}/train"}
  eval: {_target_: palix.data.sources.ImageNet, folder: "${...data_dir}/val"}
prompt: Classify this image
metrics: [top1]
max_resolution: 756
decoding: {max_tokens: 32}
