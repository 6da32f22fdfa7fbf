# Stage 1: all 13 objectives with the ViT frozen. As shipped: the tiny model on the demo corpus, offline.
model: tiny
data:
  global_batch_size: 32
  weighting: size  # a task's share is its weight times its rows...
  max_epochs: 2    # ...but no task is seen more than twice
  train:
    span_corruption: {extends: demo/span_corruption.yaml}
    split_captioning: {extends: demo/split_captioning.yaml, weight: 2}
    captioning: {extends: demo/multilingual_captioning.yaml, weight: 3}
    split_ocr: {extends: demo/split_ocr.yaml, weight: 2}
    vqa: {extends: demo/vqa.yaml, weight: 4}
    question_generation: {extends: demo/question_generation.yaml}
    object_vqa: {extends: demo/object_vqa.yaml}
    episodic_captioning: {extends: demo/episodic_captioning.yaml, weight: 0.3}
    episodic_vqa: {extends: demo/episodic_vqa.yaml, weight: 0.3}
    screenshot_parsing: {extends: demo/screenshot_parsing.yaml, weight: 0.5}
    video_split_captioning: {extends: demo/video_split_captioning.yaml, weight: 0.4}
    detection: {extends: demo/detection.yaml, weight: 2}
    masked_image: {extends: demo/masked_image.yaml, weight: 0.5}
  eval:
    captioning: {extends: demo/captioning.yaml}
    vqa: {extends: demo/vqa.yaml}
    ocr: {extends: demo/split_ocr.yaml}
    detection: {extends: demo/detection.yaml, metrics: [ap50]}
optimizer: {lr: 1e-3, warmup_steps: 50}
parts:
  vision: {frozen: true}
  positions: {lr: 1e-2}
  new_tokens: {lr: 3e-3}
callbacks:
  control: {_target_: palix.callbacks.ShuffledImages}
trainer: {max_steps: 2000}
