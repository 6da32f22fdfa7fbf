# VATEX in English. videos/ holds the clips, already cut and named by videoID.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: vatex_training_v1.0.json
    find_in: videos
    columns: {id: videoID, video: videoID, caption: enCap}
  val: {<<: *train, file: vatex_validation_v1.0.json}
  eval: {<<: *train, file: vatex_public_test_english_v1.1.json}
prompt: Generate video caption in {lang}
metrics: [cider]
max_resolution: 224
frames: 16
decoding: {max_tokens: 64, beams: 3}
