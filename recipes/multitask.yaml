# One model fine-tuned on several tasks at once. Give it init_from=runs/stage2.
model: tiny
data:
  global_batch_size: 32
  exclude: dedup  # Benchmarks share photos, so no task trains on a near-copy of any task's evaluation images.
  train: &tasks
    captioning: {extends: demo/captioning.yaml}
    vqa: {extends: demo/vqa.yaml}
    classification: {extends: demo/classification.yaml}
    detection: {extends: demo/detection.yaml, metrics: [ap50]}
  eval: *tasks
optimizer: {lr: 1e-3}
trainer: {max_steps: 400}
