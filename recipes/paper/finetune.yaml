# Fine-tuning on one benchmark, with the ViT frozen. For another, change what both tasks extend.
extends: paper/base.yaml
model: {vision: {resolution: 756}}
data:
  global_batch_size: 128
  train:
    benchmark: {extends: benchmarks/docvqa.yaml}
  eval:
    benchmark: {extends: benchmarks/docvqa.yaml}
optimizer: {lr: 1e-4, schedule: linear, warmup_steps: 0}
trainer: {max_steps: 5000, num_nodes: 16}
