# What the paper-size recipes share. The paper does not give its optimizer, so this is PaLI's.
# Each task reads a manifest in data_dir; docs/objectives.md lists the columns.
model: palix_55b
data_dir: ???
optimizer: {name: adafactor, lr: 5e-3, schedule: inverse_sqrt, warmup_steps: 1000}
activation_checkpointing: true
shard_size: 64
trainer: {strategy: fsdp, devices: 8, num_nodes: 64}
