# TextVQA. The validation images are in train_images/, beside the training ones.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  test: &test
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: TextVQA_0.5.1_test.json
    records: data
    columns: &asked {id: question_id, question_id: question_id, question: question, image: "test_images/{image_id}.jpg"}
  train: &train
    <<: *test
    file: TextVQA_0.5.1_train.json
    columns: &answered {<<: *asked, image: "train_images/{image_id}.jpg", answer: answers}
  eval: {<<: *train, file: TextVQA_0.5.1_val.json}
  openflamingo:  # the validation split, as OpenFlamingo converted it
    <<: *test
    file: val_questions_vqa_format.json
    records: questions
    join: val_annotations_vqa_format.json
    join_records: annotations
    join_on: question_id
    columns: {<<: *answered, answer: answers.answer}
prompt: "Answer in {lang}: {question}"
metrics: [textvqa_accuracy]
max_resolution: 756
decoding: {max_tokens: 48}
submission: vqa
