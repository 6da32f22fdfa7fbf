# ActivityNet Captions, on the true segments. Whole videos lie anywhere under videos/.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: train.json
    unzip: [timestamps, sentences]
    find_in: videos
    columns: {id: "{_key}-{_position}", video: _key, start: timestamps.0, end: timestamps.1, caption: sentences}
  val: {<<: *train, file: val_1.json}
  eval: {<<: *train, file: val_2.json}
prompt: Generate video caption in {lang}
metrics: [cider]
max_resolution: 224
frames: 16
decoding: {max_tokens: 64, beams: 3}
