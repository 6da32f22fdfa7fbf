# NoCaps has no training split: evaluate a model tuned on COCO. Images go in val/ and test/.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  eval:
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: nocaps_val_4500_captions.json
    records: annotations
    join: nocaps_val_4500_captions.json
    join_records: images
    join_on: {image_id: id}
    columns: {image: "val/{file_name}", image_id: image_id, caption: caption}
  test:
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: nocaps_test_image_info.json
    records: images
    columns: {image: "test/{file_name}", image_id: id}
prompt: Generate caption in {lang}
metrics: [cider]
max_resolution: 756
decoding: {max_tokens: 64, beams: 3}
submission: coco_captions
