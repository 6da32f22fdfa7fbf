# Before stage 1: the ViT alone learns each image's class and which tokens occur in its text.
model: tiny
trains: vision
data:
  global_batch_size: 64
  train:
    tags: {extends: demo/image_tags.yaml}
  eval:
    tags: {extends: demo/image_tags.yaml}
optimizer: {lr: 3e-3, schedule: cosine, warmup_steps: 50}  # a pretrained ViT wants about 1e-4
trainer: {max_steps: 600}
