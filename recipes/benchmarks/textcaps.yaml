# TextCaps. The validation images are in train_images/, beside the training ones.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: TextCaps_0.1_train.json
    records: data
    columns: {image: "train_images/{image_id}.jpg", image_id: image_id, caption: caption_str}
  eval: {<<: *train, file: TextCaps_0.1_val.json}
  test:
    <<: *train
    file: TextCaps_0.1_test.json
    columns: {image: "test_images/{image_id}.jpg", image_id: image_id}
prompt: Generate caption with the text in {lang}
metrics: [cider]
max_resolution: 756
decoding: {max_tokens: 64, beams: 3}
submission: coco_captions
