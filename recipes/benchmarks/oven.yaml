# OVEN's entity set, and as `test` the human set that the paper reports. Images lie anywhere under images/.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  test: &test
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: oven_human.jsonl
    find_in: images
    columns: &asked {id: data_id, image: image_id, question: question}
  train: &train
    <<: *test
    file: oven_entity_train.jsonl
    columns: {<<: *asked, answer: entity_text, entity_id: entity_id, data_split: data_split}
  eval: {<<: *train, file: oven_entity_val.jsonl}
  query_train: {<<: *train, file: oven_query_train.jsonl}
  query_val: {<<: *train, file: oven_query_val.jsonl}
prompt: "Answer in {lang}: {question}"
metrics: [oven]
max_resolution: 224
decoding: {max_tokens: 32}
