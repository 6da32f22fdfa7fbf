# TallyQA. data_dir also holds Visual Genome's VG_100K/ and VG_100K_2/, and COCO's train2014/ and val2014/.
_target_: palix.datamodules.Counting
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: train.json
    columns: &columns {id: question_id, image: image, question: question, answer: answer}
  eval: {<<: *train, file: test.json, columns: {<<: *columns, simple: issimple}}
prompt: "Answer in {lang}: {question}"
metrics: [counting_accuracy]
split_by: [simple]
max_resolution: 756
decoding: {max_tokens: 8}
