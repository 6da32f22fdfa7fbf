# NExT-QA, open-ended. Videos lie anywhere under videos/.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  train: &train {_target_: palix.data.sources.NextQaOpenEnded, folder: "${...data_dir}", split: train}
  val: {<<: *train, split: val}
  eval: {<<: *train, split: test}
prompt: "Answer in {lang}: {question}"
metrics: [wups]
max_resolution: 224
frames: 16
decoding: {max_tokens: 24}
