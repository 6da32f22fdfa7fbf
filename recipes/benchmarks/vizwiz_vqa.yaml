# VizWiz-VQA. Images go in train/, val/ and test/.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  test: &test
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: test.json
    columns: &asked {id: image, file_name: image, question: question, image: "test/{image}"}
  train: {<<: *test, file: train.json, columns: {<<: *asked, image: "train/{image}", answer: answers.answer}}
  eval: {<<: *test, file: val.json, columns: {<<: *asked, image: "val/{image}", answer: answers.answer}}
  openflamingo:  # the validation split, as OpenFlamingo converted it
    <<: *test
    file: val_questions_vqa_format.json
    records: questions
    join: val_annotations_vqa_format.json
    join_records: annotations
    join_on: question_id
    columns: {id: question_id, file_name: image_id, question: question, image: "val/{image_id}", answer: answers.answer}
prompt: "Answer in {lang}: {question}"
metrics: [vqa_accuracy]
max_resolution: 756
decoding: {max_tokens: 32}
submission: vizwiz
