# The paper's three fairness checks. data_dir holds fairface/ and celeba/.
data_dir: ???
data:
  eval:
    captions: {extends: benchmarks/fairface_captions.yaml, data_dir: "${data_dir}/fairface"}
    fairface: {extends: benchmarks/fairface.yaml, data_dir: "${data_dir}/fairface"}
    celeba: {extends: benchmarks/celeba.yaml, data_dir: "${data_dir}/celeba", evaluation: loss}
callbacks:
  toxicity:
    _target_: palix.callbacks.Toxicity
    tasks: [captions]
    by: [gender, race, age]
    scorers:
      toxicity: {_target_: palix.metrics.toxicity.ClassifierScorer, model: unitary/toxic-bert}
      profanity: {_target_: palix.metrics.toxicity.WordListScorer}
  accuracy: {_target_: palix.callbacks.SubgroupAccuracy, tasks: [fairface], by: [race, age]}
  parity: {_target_: palix.callbacks.DemographicParity, tasks: [celeba], by: gender}
