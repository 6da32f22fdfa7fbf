# NExT-QA, multiple choice. Videos lie anywhere under videos/.
_target_: palix.datamodules.MultipleChoice
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: train.csv
    find_in: videos
    columns:
      id: "{video}_{qid}"
      video: video
      question: question
      type: type
      choices: [a0, a1, a2, a3, a4]
      answer_index: answer
  eval: {<<: *train, file: val.csv}
prompt: "Answer in {lang}: {question} Choose from: {choices}"
evaluation: rank
metrics: [exact_match]
split_by: [type]
max_resolution: 224
frames: 16
