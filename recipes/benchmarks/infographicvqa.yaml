# InfographicVQA. Images go in images/.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  test: &test
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: infographicsVQA_test_v1.0.json
    records: data
    columns: &asked {id: questionId, question_id: questionId, question: question, image: "images/{image_local_name}"}
  train: &train {<<: *test, file: infographicsVQA_train_v1.0.json, columns: {<<: *asked, answer: answers}}
  eval: {<<: *train, file: infographicsVQA_val_v1.0_withQT.json}
prompt: "Answer in {lang}: {question}"
metrics: [anls]
max_resolution: 756
decoding: {max_tokens: 64}
submission: docvqa
