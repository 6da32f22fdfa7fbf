# Few-shot fine-tuning: episodes of up to 8 encoder shots, with some plain captioning.
extends: paper/base.yaml
model: {vision: {resolution: 224}}
data:
  global_batch_size: 512
  train:
    episodic_captioning:
      _target_: palix.datamodules.EpisodicCaptioning
      source: ${data_dir}/episodes.parquet
      shots: &shots {count: 8, at_least: 1, group: episode, side: encoder}
      weight: 2
    episodic_vqa:
      {_target_: palix.datamodules.EpisodicVQA, source: "${data_dir}/question_episodes.parquet", shots: *shots, weight: 2}
    split_captioning: {_target_: palix.datamodules.SplitCaptioning, source: "${data_dir}/alt_text.parquet"}
    captioning: {_target_: palix.datamodules.MultilingualCaptioning, source: "${data_dir}/captions.parquet"}
optimizer: {lr: 1e-4, schedule: linear, warmup_steps: 0}
trainer: {max_steps: 10000}
