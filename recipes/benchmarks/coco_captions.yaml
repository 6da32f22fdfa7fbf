# COCO Captions, Karpathy split. data_dir holds dataset_coco.json, train2014/ and val2014/.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: dataset_coco.json
    records: images
    keep: {split: [train, restval]}
    columns: {image: "{filepath}/{filename}", image_id: cocoid, caption: sentences.raw}
  val: {<<: *train, keep: {split: val}}
  eval: {<<: *train, keep: {split: test}}
prompt: Generate caption in {lang}
metrics: [cider, bleu, rouge_l]
max_resolution: 756
decoding: {max_tokens: 64, beams: 3}
