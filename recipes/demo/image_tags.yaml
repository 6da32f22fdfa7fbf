_target_: palix.datamodules.ImageTags
source:
  train: {_target_: palix.data.demo.Scenes}
  eval: {_target_: palix.data.demo.Scenes, split: eval, size: 256}
# Colours are classes too. A ViT that is taught only shapes learns to ignore them.
columns: {label: labels}
labels: [circle, square, triangle, cross, red, green, blue, yellow, purple, white]
