# One model for all captioning benchmarks. Each lies in its own folder of data_dir.
extends: paper/base.yaml
model: {vision: {resolution: 756}}
data:
  global_batch_size: 256
  exclude: dedup  # As in the paper: every training set, against every evaluation set.
  train: &benchmarks
    coco_captions: {extends: benchmarks/coco_captions.yaml, data_dir: "${data_dir}/coco"}
    textcaps: {extends: benchmarks/textcaps.yaml, data_dir: "${data_dir}/textcaps"}
    vizwiz_captions: {extends: benchmarks/vizwiz_captions.yaml, data_dir: "${data_dir}/vizwiz"}
    screen2words: {extends: benchmarks/screen2words.yaml, data_dir: "${data_dir}/screen2words"}
    widget_captions: {extends: benchmarks/widget_captions.yaml, data_dir: "${data_dir}/widget_captions"}
  eval: *benchmarks
optimizer: {lr: 1e-4, schedule: linear, warmup_steps: 0}
trainer: {max_steps: 20000, num_nodes: 32}
