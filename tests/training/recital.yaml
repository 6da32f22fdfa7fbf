# Two examples, whose targets have 2 and 200 tokens.
extends: mixed.yaml
data:
  global_batch_size: 2
  micro_batch_tokens: 1000
  train:
    text: null
    episodes: null
    video: null
    recital:
      _target_: tests.training.probes.Recite
      source: [{question: a, words: 1}, {question: red, words: 199}]
