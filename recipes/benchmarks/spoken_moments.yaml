# Spoken Moments in Time, from manifests that you write, with the keys video and caption.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: ${..data_dir}/train.jsonl
  val: ${..data_dir}/val.jsonl
  eval: ${..data_dir}/test.jsonl
prompt: Generate video caption in {lang}
metrics: [cider]
max_resolution: 224
frames: 16
decoding: {max_tokens: 96, beams: 3}
