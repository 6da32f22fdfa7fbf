# What the fine-tuning recipes share. The ViT stays frozen, as in the paper.
model:
  extends: models/small.yaml
  fallback: small  # init_from's own model takes its place
optimizer: {lr: 5e-4, schedule: linear}
parts:
  projector: {lr: 2e-3}
  new_tokens: {lr: 2e-3}
data: {global_batch_size: 16}
trainer: {max_steps: 300}
