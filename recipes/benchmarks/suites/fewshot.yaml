# The paper's few-shot protocol: 4 and 32 shots from a pool of 256 training examples, and 2 shots of text alone.
# XM3600 has no training set: its shots.jsonl holds COCO training images with caption and lang, translated by you.
data_dir: ???
data:
  max_prompt_tokens: 8192  # room for the text of 32 shots
  eval:
    coco_captions:
      extends: benchmarks/coco_captions.yaml
      data_dir: ${data_dir}/coco
      metrics: [cider]
      shots: &shots {count: 4, pool_size: 256}
      max_resolution: 224
    vqav2: {extends: benchmarks/vqav2.yaml, data_dir: "${data_dir}/vqav2", shots: *shots, max_resolution: 224}
    xm3600:
      extends: benchmarks/xm3600.yaml
      data_dir: ${data_dir}/xm3600
      shots: {count: 4, group: lang, pool: "${..data_dir}/shots.jsonl"}
      max_resolution: 224
callbacks:
  curve: {_target_: palix.callbacks.FewShotCurve, shots: [0, 4, 32], text_shots_at_zero: 2, seeds: [0, 1, 2]}
