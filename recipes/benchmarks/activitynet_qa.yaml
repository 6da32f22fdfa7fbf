# ActivityNet-QA. Videos lie anywhere under videos/.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: train_q.json
    join: train_a.json
    join_on: question_id
    find_in: videos
    columns: {id: question_id, video: "v_{video_name}", question: question, answer: answer, type: type}
  val: {<<: *train, file: val_q.json, join: val_a.json}
  eval: {<<: *train, file: test_q.json, join: test_a.json}
prompt: "Answer in {lang}: {question}"
metrics: [exact_match]
max_resolution: 224
frames: 16
decoding: {max_tokens: 16}
