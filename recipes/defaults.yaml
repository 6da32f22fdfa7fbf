# Every recipe builds on this one.
callbacks:
  generation: {_target_: palix.callbacks.Generation}
  label_scoring: {_target_: palix.callbacks.LabelScoring}
  detection: {_target_: palix.callbacks.Detection}
trainer:
  precision: auto  # bf16-mixed where the hardware has it, else 32-true
  gradient_clip_val: 1.0
  log_every_n_steps: 10
  num_sanity_val_steps: 0
  enable_model_summary: false
