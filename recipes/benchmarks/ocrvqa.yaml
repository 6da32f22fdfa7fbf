# OCR-VQA. images/ holds the book covers, named by their keys in dataset.json.
_target_: palix.datamodules.VQA
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: dataset.json
    unzip: [questions, answers]
    keep: {split: 1}
    find_in: images
    columns: {id: "{_key}-{_position}", image: _key, question: questions, answer: answers}
  val: {<<: *train, keep: {split: 2}}
  eval: {<<: *train, keep: {split: 3}}
prompt: "Answer in {lang}: {question}"
metrics: [exact_match]
max_resolution: 756
decoding: {max_tokens: 96}
