# InfoSeek, and as `test` the human set that the paper reports. Images lie anywhere under images/.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  test: &test
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: infoseek_human.jsonl
    find_in: images
    columns: &asked {id: data_id, data_id: data_id, image: image_id, question: question}
  train: {<<: *test, file: infoseek_train.jsonl, columns: {<<: *asked, answer: answer}}
  eval:
    <<: *test
    file: infoseek_val.jsonl
    join: infoseek_val_qtype.jsonl
    join_on: data_id
    columns: {<<: *asked, answer: answer, answer_eval: answer_eval, data_split: data_split, question_type: question_type}
prompt: "Answer in {lang}: {question}"
metrics: [infoseek]
max_resolution: 224
decoding: {max_tokens: 32}
submission: infoseek
