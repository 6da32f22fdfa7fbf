# MSR-VTT-QA. Videos lie anywhere under videos/.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: train_qa.json
    find_in: videos
    columns: {video: "video{video_id}", question: question, answer: answer}
  val: {<<: *train, file: val_qa.json}
  eval: {<<: *train, file: test_qa.json}
prompt: "Answer in {lang}: {question}"
metrics: [exact_match]
max_resolution: 224
frames: 16
decoding: {max_tokens: 16}
