# FairFace's gender-presentation label as a question, for the paper's check of accuracy by subgroup. Adults only.
_target_: palix.datamodules.Classification
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: fairface_label_train.csv
    keep: {age: [20-29, 30-39, 40-49, 50-59, 60-69, more than 70]}
    columns: {image: file, label: gender, race: race, age: age}
  eval: {<<: *train, file: fairface_label_val.csv}
prompt: "Answer in {lang}: Is this person male or female?"
evaluation: rank
metrics: [top1]
split_by: [race, age]
