# Stage 1: all 13 objectives with the ViT frozen. As shipped: the tiny model on the demo corpus, offline.
model: tiny
data:
  global_batch_size: 32
  train:
    span_corruption:
      # The paper's rule: large sets count by their size, and a small one is seen twice at most.
      <<: &rule {by_size: true, max_epochs: 2}
      extends: demo/span_corruption.yaml
    split_captioning: {<<: *rule, extends: demo/split_captioning.yaml, weight: 2}
    captioning: {<<: *rule, extends: demo/multilingual_captioning.yaml, weight: 3}
    split_ocr: {<<: *rule, extends: demo/split_ocr.yaml, weight: 2}
    vqa: {<<: *rule, extends: demo/vqa.yaml, weight: 4}
    question_generation: {<<: *rule, extends: demo/question_generation.yaml}
    object_vqa: {<<: *rule, extends: demo/object_vqa.yaml}
    episodic_captioning: {<<: *rule, extends: demo/episodic_captioning.yaml, weight: 0.3}
    episodic_vqa: {<<: *rule, extends: demo/episodic_vqa.yaml, weight: 0.3}
    screenshot_parsing: {<<: *rule, extends: demo/screenshot_parsing.yaml, weight: 0.5}
    video_split_captioning: {<<: *rule, extends: demo/video_split_captioning.yaml, weight: 0.4}
    detection: {<<: *rule, extends: demo/detection.yaml, weight: 2}
    masked_image: {<<: *rule, extends: demo/masked_image.yaml, weight: 0.5}
  eval:
    captioning: {extends: demo/captioning.yaml}
    vqa: {extends: demo/vqa.yaml}
    ocr: {extends: demo/split_ocr.yaml}
    detection: {extends: demo/detection.yaml, metrics: [ap50]}
optimizer: {lr: 1e-3, warmup_steps: 50}
parts:
  positions: {lr: 1e-2}
  new_tokens: {lr: 3e-3}
callbacks:
  control: {_target_: palix.callbacks.ShuffledImages}
trainer: {max_steps: 2000}
