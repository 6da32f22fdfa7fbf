"""Time `cider` beside the official Java pipeline, from raw captions to the score.

The data folder needs flickr8k/Flickr8k.token.txt. An image's first caption plays the model's, and the other
four are its references. If there are too few images, some return with another caption as the model's.
"""

from __future__ import annotations

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from palix import metrics
from palix.records import Prediction


def held_out_captions(data_dir: Path, images: int) -> list[Prediction]:
    by_image = defaultdict(list)
    for line in (data_dir / "flickr8k" / "Flickr8k.token.txt").read_text(encoding="utf-8").splitlines():
        key, caption = line.split("\t")
        by_image[key.partition("#")[0]].append(caption)
    predictions = (
        Prediction(f"{image}#{turn}", captions[turn], (*captions[:turn], *captions[turn + 1 :]))
        for turn in range(5)
        for image, captions in by_image.items()
    )
    return list(islice(predictions, images))


def ours(predictions: list[Prediction]) -> float:
    return metrics.create("cider").score(predictions)["cider"]


def official(predictions: list[Prediction]) -> float:
    references = {example.id: [{"caption": text} for text in example.references] for example in predictions}
    candidates = {example.id: [{"caption": example.prediction}] for example in predictions}
    tokenizer = PTBTokenizer()
    return 100 * Cider().compute_score(tokenizer.tokenize(references), tokenizer.tokenize(candidates))[0]


def timed(scorer: Callable[[list[Prediction]], float], predictions: list[Prediction]) -> float:
    """One run only: a second would find the tokenizer's cache warm."""
    start = time.perf_counter()
    score = scorer(predictions)
    seconds = time.perf_counter() - start
    print(f"{scorer.__name__:>8}: CIDEr {score:.4f} in {seconds:.2f} s")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--images", type=int, default=5000)
    args = parser.parse_args()

    predictions = held_out_captions(args.data_dir, args.images)
    ratio = timed(official, predictions) / timed(ours, predictions)
    print(f"{ratio:.1f}x faster on {len(predictions):,} images")


if __name__ == "__main__":
    main()
