# MSR-VTT captions. Videos lie anywhere under videos/.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: &train
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: train_val_videodatainfo.json
    records: sentences
    join: train_val_videodatainfo.json
    join_records: videos
    join_on: video_id
    keep: {split: train}
    find_in: videos
    columns: &columns {id: video_id, video: video_id, caption: caption}
  val: {<<: *train, keep: {split: validate}}
  eval: {<<: *train, file: test_videodatainfo.json, join: test_videodatainfo.json, keep: {split: test}}
  jsfusion:  # the 1k-A list: 1,000 test videos with one caption each
    _target_: palix.data.sources.Records
    folder: ${...data_dir}
    file: MSRVTT_JSFUSION_test.csv
    find_in: videos
    columns: {<<: *columns, caption: sentence}
prompt: Generate video caption in {lang}
metrics: [cider]
max_resolution: 224
frames: 16
decoding: {max_tokens: 48, beams: 3}
