# ST-VQA, task 3. It has no validation split, so a tenth of the training images is held out.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  test: &test
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: test_task_3.json
    records: data
    columns: &asked {id: question_id, question_id: question_id, question: question, image: "test_images/{file_path}"}
  train: &train
    _target_: palix.data.sources.Holdout
    part: train
    source:
      <<: *test
      folder: ${....data_dir}
      file: train_task_3.json
      columns: {<<: *asked, image: "train_images/{file_path}", answer: answers}
  eval: {<<: *train, part: eval}
prompt: "Answer in {lang}: {question}"
metrics: [anls]
max_resolution: 756
decoding: {max_tokens: 48}
submission: vqa
