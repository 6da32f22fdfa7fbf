# AI2D, with the choices as text in the prompt.
_target_: palix.datamodules.MultipleChoice
data_dir: ${data_dir}
source:
  train: &train {_target_: palix.data.sources.Ai2d, folder: "${...data_dir}", split: train}
  eval: {<<: *train, split: test}
prompt: "Answer in {lang}: {question} Choose from: {choices}"
metrics: [exact_match]
max_resolution: 756
decoding: {max_tokens: 64}
