# Screen2Words. combined/ holds Rico's screenshots.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: screen_summaries.csv
    listed_in: {screenId: split/train_screens.txt}
    columns: {image: "combined/{screenId}.jpg", caption: summary}
  val: {<<: *train, listed_in: {screenId: split/dev_screens.txt}}
  eval: {<<: *train, listed_in: {screenId: split/test_screens.txt}}
prompt: Summarise this screen in {lang}
metrics: [cider]
max_resolution: 756
decoding: {max_tokens: 32, beams: 3}
