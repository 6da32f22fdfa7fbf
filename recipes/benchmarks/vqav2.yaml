# VQAv2. The server scores test-dev and test-std from one submission for the whole of test2015.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  test: &test
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: v2_OpenEnded_mscoco_test2015_questions.json
    records: questions
    columns: &asked
      id: question_id
      question_id: question_id
      question: question
      image: test2015/COCO_test2015_{image_id:0>12}.jpg
  train: &train
    <<: *test
    file: v2_OpenEnded_mscoco_train2014_questions.json
    join: v2_mscoco_train2014_annotations.json
    join_records: annotations
    join_on: question_id
    columns: &answered
      <<: *asked
      image: train2014/COCO_train2014_{image_id:0>12}.jpg
      answer: answers.answer
      answer_type: answer_type
  eval:
    <<: *train
    file: v2_OpenEnded_mscoco_val2014_questions.json
    join: v2_mscoco_val2014_annotations.json
    columns: {<<: *answered, image: "val2014/COCO_val2014_{image_id:0>12}.jpg"}
prompt: "Answer in {lang}: {question}"
metrics: [vqa_accuracy]
split_by: [answer_type]
max_resolution: 756
decoding: {max_tokens: 24}
submission: vqa
