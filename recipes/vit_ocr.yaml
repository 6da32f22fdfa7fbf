# Before stage 1: the ViT alone learns each image's class and which tokens occur in its text.
model: tiny
trains: vision
data:
  global_batch_size: 64
  train:
    tags: {extends: demo/image_tags.yaml}
  eval:
    tags: {extends: demo/image_tags.yaml}
optimizer: {lr: 3e-4, schedule: cosine, warmup_steps: 50}
parts:
  projector: {lr: 1e-2}  # here, the new head
trainer: {max_steps: 600}
