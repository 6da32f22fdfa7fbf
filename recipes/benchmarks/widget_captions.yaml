# Widget-Cap. combined/ holds Rico's screenshots and layouts. The widget is outlined in red.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  train: &train {_target_: palix.data.sources.WidgetCaptions, folder: "${...data_dir}", split: train}
  val: {<<: *train, split: dev}
  eval: {<<: *train, split: test}
prompt: Describe the outlined widget in {lang}
metrics: [cider]
max_resolution: 756
decoding: {max_tokens: 24, beams: 3}
