# Crossmodal-3600, for evaluation only. The paper's figure is cider/mean_by_lang, over all languages but Quechua.
_target_: palix.datamodules.Captioning
data_dir: ${data_dir}
source:
  eval:
    _target_: palix.data.sources.Xm3600
    folder: ${...data_dir}
    lang: [ar, bn, cs, da, de, el, en, es, fa, fi, fil, fr, he, hi, hr, hu, id, it, ja, ko, mi, nl, "no", pl, pt,
           ro, ru, sv, sw, te, th, tr, uk, vi, zh]
prompt: Generate caption in {lang}
metrics: [cider]
split_by: [lang]
max_resolution: 756
decoding: {max_tokens: 256}  # an English vocabulary spells other scripts in bytes
