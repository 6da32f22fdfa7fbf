# Few-shot fine-tuning: mostly episodes, with up to 8 shots, all in the encoder. Give it init_from=runs/stage1.
model:
  extends: models/tiny.yaml
  vision: {resolution: 48}  # an episode holds nine images, so it goes back to stage 1's size
data:
  global_batch_size: 16
  train:
    episodic_captioning:
      extends: demo/episodic_captioning.yaml
      shots: &shots {count: 8, at_least: 2, group: episode, side: encoder}
      weight: 2
    episodic_vqa: {extends: demo/episodic_vqa.yaml, shots: *shots, weight: 2}
    captioning: {extends: demo/captioning.yaml}
  eval:
    names: {extends: demo/episodic_captioning.yaml}
optimizer: {lr: 1e-3}
callbacks:
  curve: {_target_: palix.callbacks.FewShotCurve, shots: [0, 2, 4], seeds: [0]}
trainer: {max_steps: 300}
