# LVIS v1 boxes. data_dir also holds COCO's train2017/ and val2017/.
_target_: palix.datamodules.Detection
data_dir: ${data_dir}
source:
  train: {_target_: palix.data.sources.Lvis, path: "${...data_dir}/lvis_v1_train.json"}
  eval: {_target_: palix.data.sources.Lvis, path: "${...data_dir}/lvis_v1_val.json"}
prompt: detect {labels}
augment: {flip: true, zoom: [0.3, 2.0]}
metrics: [lvis_ap]
max_resolution: 672
decoding: {max_tokens: 512}
