# DocVQA. Older copies call the files train_v1.0.json and val_v1.0.json.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  test: &test
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: test_v1.0.json
    records: data
    columns: &asked {id: questionId, question_id: questionId, question: question, image: image}
  train: &train {<<: *test, file: train_v1.0_withQT.json, columns: {<<: *asked, answer: answers}}
  eval: {<<: *train, file: val_v1.0_withQT.json}
prompt: "Answer in {lang}: {question}"
metrics: [anls]
max_resolution: 756
decoding: {max_tokens: 64}
submission: docvqa
