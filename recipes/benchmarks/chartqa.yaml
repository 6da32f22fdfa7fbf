# ChartQA. data_dir holds train/, val/ and test/.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  train: &train {_target_: palix.data.sources.ChartQa, folder: "${...data_dir}", split: train}
  val: {<<: *train, split: val}
  eval: {<<: *train, split: test}
prompt: "Answer in {lang}: {question}"
metrics: [relaxed_accuracy]
split_by: [subset]
max_resolution: 756
decoding: {max_tokens: 32}
