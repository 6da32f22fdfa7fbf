"""How many copies `dedup` finds, how many other images it mistakes for one, and how it scales.

python benchmarks/dedup.py DATA    DATA holds flickr8k, coco_mini, funsd, sroie, chartqa, vqa_rad and bccd
python benchmarks/dedup.py DATA --scale 200000
"""

import argparse
import io
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from palix.data.copies.search import find_copies
from palix.data.copies.sketches import Sketch, Sketchbook
from palix.data.images import open_image
from palix.datamodules import Captioning

PHOTOS = "flickr8k/Flicker8k_Dataset/*.jpg"
LOOK_ALIKES = {
    "forms": "funsd/*/images/*.png",
    "receipts": "sroie/img/*.jpg",
    "charts": "chartqa/test/png/*.png",
    "radiographs": "vqa_rad/*/*.jpg",
    "blood smears": "bccd/JPEGImages/*.jpg",
}


def scaled(image, factor, method=Image.Resampling.BICUBIC):
    return image.resize([max(1, round(side * factor)) for side in image.size], method)


def cropped(image, rng):
    left, top, right, bottom = (rng.uniform(0, 0.1) * side for side in image.size * 2)
    return image.crop((left, top, image.width - right, image.height - bottom))


EDITS = {
    "resized to 30-90%, JPEG 30-90": lambda i, rng: (scaled(i, rng.uniform(0.3, 0.9)), rng.randint(30, 90)),
    "64 px thumbnail, JPEG 50": lambda i, rng: (scaled(i, 64 / max(i.size)), 50),
    "JPEG 10": lambda i, rng: (i, 10),
    "squashed to 300 x 170": lambda i, rng: (i.resize((300, 170)), 50),
    "nearest-neighbour to 45%": lambda i, rng: (scaled(i, 0.45, Image.Resampling.NEAREST), 60),
    "up to 10% cropped from each edge": lambda i, rng: (cropped(i, rng), 60),
    "central square": lambda i, rng: (ImageOps.fit(i, (224, 224)), 70),
    "padded to a square": lambda i, rng: (ImageOps.pad(i, (320, 320)), 70),
    "turned a quarter": lambda i, rng: (i.rotate(90, expand=True), 60),
    "grey and brighter": lambda i, rng: (ImageEnhance.Brightness(i.convert("L")).enhance(1.15), 60),
}


def copy_of(path, edit, rng):
    (image, quality), file = edit(open_image(path), rng), io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def matches(trained, held_out):
    """For each training picture that is listed, by its path or number, the paths that it matches."""
    train, exam = (
        {"task": Captioning([{"image": picture, "caption": "-"} for picture in pictures])}
        for pictures in (trained, held_out)
    )
    return {copy.image: set(copy.matches) for copy in find_copies(train, exam, workers=0).copies}


def recall(held_out, edit, rng):
    found = matches([copy_of(path, edit, rng) for path in held_out], held_out)
    return sum(str(path) in found.get(str(number), ()) for number, path in enumerate(held_out))


def quality(data, rng):
    photos, coco = sorted(data.glob(PHOTOS)), sorted(data.glob("coco_mini/val2017/*.jpg"))
    rng.shuffle(photos)
    held_out, others = photos[:50] + coco, photos[50:]
    for name, edit in EDITS.items():
        print(f"{name}: {recall(held_out, edit, rng)} of {len(held_out)} found")
    start = time.process_time()
    false = matches(others, held_out)
    speed = len(others) / (time.process_time() - start)
    print(f"other photos: {len(false)} of {len(others):,} matched, {speed:,.0f} a second {false or ''}")
    for name, pattern in LOOK_ALIKES.items():
        files = sorted(data.glob(pattern))
        first, second = files[::2], files[1::2]
        false, found = matches(second, first), recall(first, next(iter(EDITS.values())), rng)
        print(f"{name}: {found} of {len(first)} copies found, {len(false)} of {len(second)} others matched")
        print(*(f"  {image} {originals}\n" for image, originals in false.items()), end="")


def scale(data, count, rng):
    """The index alone. It is filled with random parts of photos, which have the statistics of photos."""
    photos = sorted(data.glob(PHOTOS))
    rng.shuffle(photos)
    fillers = [open_image(path).convert("L") for path in photos[1200:]]
    known = [Sketch.of(open_image(path)) for path in photos[:200]]
    while len(known) < count:
        x, y, side = rng.uniform(0, 100), rng.uniform(0, 100), rng.uniform(60, 120)
        known.append(Sketch.of(rng.choice(fillers).crop((x, y, x + side, y + side))))
    start = time.process_time()
    book = Sketchbook(known)
    print(f"{count:,} evaluation images indexed in {time.process_time() - start:.1f} s")
    for name in list(EDITS)[0:6:5]:
        copies = [Sketch.of(open_image(copy_of(path, EDITS[name], rng))) for path in photos[:200]]
        found = [number in dict(each) for number, each in enumerate(book.candidates(copies))]
        print(f"{name}: {sum(found)} of {len(found)} proposed")
    others, start = [Sketch.of(open_image(path)) for path in photos[200:1200]], time.process_time()
    proposed = [len(each) for first in range(0, 1000, 250) for each in book.candidates(others[first:][:250])]
    print(f"other photos: {time.process_time() - start:.2f} ms and {np.mean(proposed):.2f} candidates each")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--scale", type=int, metavar="N", help="time the index on N evaluation images")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["PALIX_CACHE"]:
        if arguments.scale:
            scale(arguments.data, arguments.scale, random.Random(0))
        else:
            quality(arguments.data.absolute(), random.Random(0))
