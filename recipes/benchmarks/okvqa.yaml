# OK-VQA, with its own answer files or LXMERT's.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  train: &train {_target_: palix.data.sources.OkVqa, folder: "${...data_dir}", split: train}
  eval: {<<: *train, split: val}
prompt: "Answer in {lang}: {question}"
metrics: [vqa_accuracy]
max_resolution: 756
decoding: {max_tokens: 24}
