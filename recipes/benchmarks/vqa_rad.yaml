# VQA-RAD. Its official splits share images, so by default a fifth of the images is held out instead.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Holdout
    source: {_target_: palix.data.sources.VqaRad, folder: "${....data_dir}"}
    share: 0.2
    part: train
  eval: {<<: *train, part: eval}
  official_train: &official {_target_: palix.data.sources.VqaRad, folder: "${...data_dir}", split: train}
  official_test: {<<: *official, split: test}
prompt: "Answer in {lang}: {question}"
metrics: [exact_match]
split_by: [answer_type]
decoding: {max_tokens: 32}
