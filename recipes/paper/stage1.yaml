# Stage 1: 2.2B examples at 224 px, with the ViT frozen.
extends: paper/base.yaml
model: {vision: {resolution: 224}}
data:
  global_batch_size: 4096
  train:
    span_corruption:
      <<: &rule {by_size: true, max_epochs: 2}
      _target_: palix.datamodules.SpanCorruption
      source: ${data_dir}/text.parquet
    split_captioning:
      <<: *rule
      _target_: palix.datamodules.SplitCaptioning
      source: ${data_dir}/alt_text.parquet
    captioning:
      <<: *rule
      _target_: palix.datamodules.MultilingualCaptioning
      source: ${data_dir}/captions.parquet
    split_ocr:
      <<: *rule
      _target_: palix.datamodules.SplitOCR
      source: ${data_dir}/ocr.parquet
    vqa:
      <<: *rule
      _target_: palix.datamodules.VQA
      source: ${data_dir}/questions.parquet
    question_generation:
      <<: *rule
      _target_: palix.datamodules.QuestionGeneration
      source: ${data_dir}/questions.parquet
    object_vqa:
      <<: *rule
      _target_: palix.datamodules.ObjectVQA
      source: ${data_dir}/objects.parquet
    episodic_captioning:
      <<: *rule
      _target_: palix.datamodules.EpisodicCaptioning
      source: ${data_dir}/episodes.parquet
    episodic_vqa:
      <<: *rule
      _target_: palix.datamodules.EpisodicVQA
      source: ${data_dir}/question_episodes.parquet
    screenshot_parsing:
      <<: *rule
      _target_: palix.datamodules.ScreenshotParsing
      source: ${data_dir}/screenshots.parquet
    video_split_captioning:
      <<: *rule
      _target_: palix.datamodules.VideoSplitCaptioning
      source: ${data_dir}/videos.parquet
    detection:
      <<: *rule
      _target_: palix.datamodules.Detection
      source: ${data_dir}/boxes.parquet
      order: random
    masked_image:
      <<: *rule
      _target_: palix.datamodules.MaskedImage
      source: ${data_dir}/alt_text.parquet
      image_tokenizer: {_target_: palix.data.image_tokens.PatchCodebook, codes: 8192, grid: 16}
      weight: 0.1
trainer: {max_steps: 537000}
