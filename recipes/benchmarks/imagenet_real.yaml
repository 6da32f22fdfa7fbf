# ImageNet's validation images with their reassessed labels, which come with timm.
_target_: palix.datamodules.Classification
data_dir: ${data_dir}
source:
  eval: {_target_: palix.data.sources.ImageNet, folder: "${...data_dir}/val", real: true}
columns: {label: real_labels}
prompt: Classify this image
metrics: [real_accuracy]
max_resolution: 756
decoding: {max_tokens: 32}
