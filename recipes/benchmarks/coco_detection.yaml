# COCO 2017 boxes. data_dir holds annotations/, train2017/, val2017/ and test2017/.
_target_: palix.datamodules.Detection
data_dir: ${data_dir}
source:
  train: &train {_target_: palix.data.sources.CocoInstances, path: "${...data_dir}/annotations/instances_train2017.json"}
  eval: {<<: *train, path: "${...data_dir}/annotations/instances_val2017.json"}
  test: {<<: *train, path: "${...data_dir}/annotations/image_info_test-dev2017.json", images: "${...data_dir}/test2017"}
prompt: detect {labels}
augment: {flip: true, zoom: [0.3, 2.0]}
metrics: [map]
max_resolution: 672
decoding: {max_tokens: 512}
submission: coco_boxes
