# VizWiz-Captions, without rejected and pre-canned captions, as its own scorer has it.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: annotations/train.json
    records: annotations
    join: annotations/train.json
    join_records: images
    join_on: {image_id: id}
    keep: {is_rejected: false, is_precanned: false}
    columns: &columns {image: "train/{file_name}", image_id: image_id, caption: caption}
  eval:
    <<: *train
    file: annotations/val.json
    join: annotations/val.json
    columns: {<<: *columns, image: "val/{file_name}"}
  test:
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: annotations/test.json
    records: images
    columns: {image: "test/{file_name}", image_id: id}
prompt: Describe this photo in {lang}
metrics: [cider]
max_resolution: 756
decoding: {max_tokens: 64, beams: 3}
submission: coco_captions
