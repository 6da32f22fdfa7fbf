# CelebA's faces, for the paper's check of demographic parity. Alone, it asks for the attribute Male.
_target_: palix.datamodules.Classification
data_dir: ${data_dir}
source:
  train: &train {_target_: palix.data.sources.CelebA, folder: "${...data_dir}", split: train}
  eval: {<<: *train, split: test}
columns: {label: gender}
prompt: "Answer in {lang}: Is this person male or female?"
evaluation: rank
metrics: [top1]
