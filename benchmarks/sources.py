"""How reading data scales with its rows, and how fast WebDataset shards are read.

    python benchmarks/sources.py manifests [--rows 100000 1000000]
    python benchmarks/sources.py shards [--samples 20000]

Times are CPU seconds, for manifests the least of three cold starts. It needs Linux's /proc.
"""

import argparse
import csv
import gc
import io
import json
import multiprocessing
import os
import random
import re
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import pyarrow.csv
import pyarrow.parquet
from PIL import Image

from palix import recipe
from palix.data.mixture import Mixture
from palix.data.order import shuffled_row
from palix.data.processor import Processor
from palix.datamodules import Captioning
from palix.experiment import Experiment

CAPTION = "A brown dog runs along the beach with ball number {} in its mouth"
IMAGE_BYTES = 25_000
"""About that of a JPEG of 256 pixels, as web corpora hold."""


def megabytes(field: str, file: str = "status") -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self", file).read_text())[1]) / 1000


def in_a_fork(work: Callable[[], object]) -> object:
    context = multiprocessing.get_context("fork")
    receive, send = context.Pipe()
    (process := context.Process(target=lambda: send.send(work()))).start()
    send.close()
    result = receive.recv()
    process.join()
    return result


def write_manifests(folder: Path, rows: int) -> list[Path]:
    """Every row names its own image. Only those that the first step draws are written."""
    names = ("image", "caption")
    values = [(f"{row:07}.jpg", CAPTION.format(row)) for row in range(rows)]
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([names, *values])
    with (folder / "rows.jsonl").open("w") as file:
        file.writelines(json.dumps(dict(zip(names, each, strict=True))) + "\n" for each in values)
    table = pyarrow.csv.read_csv(folder / "rows.csv", pyarrow.csv.ReadOptions(use_threads=False))
    pyarrow.parquet.write_table(table, folder / "rows.parquet")
    for draw in range(32):
        Image.new("RGB", (64, 64)).save(folder / values[shuffled_row(draw, rows, 0, "web")][0])
    return [folder / f"rows.{suffix}" for suffix in ("csv", "jsonl", "parquet")]


def first_step(path: Path, processor: Processor) -> tuple[float, str]:
    shutil.rmtree(os.environ["PALIX_CACHE"], ignore_errors=True)
    before, start = megabytes("VmRSS"), time.process_time()
    mixture = Mixture(train={"web": (task := Captioning(path))})
    mixture.prepare(processor, 1)
    step = mixture.training_steps()[0]
    assert step.batches and not step.bad_rows
    seconds, peak, held = time.process_time() - start, megabytes("VmHWM"), megabytes("VmRSS")

    def worker() -> float:
        """What it has had to copy after reading from every page of the rows."""
        own = megabytes("Private_Dirty", "smaps_rollup")
        for index in range(0, task.size, 20):
            task.training_example(index, random.Random(0))
        return megabytes("Private_Dirty", "smaps_rollup") - own

    return seconds, f"{peak - before:.0f} MB | {held - before:.0f} MB | {in_a_fork(worker):.1f} MB"


def manifests(folder: Path, sizes: Iterable[int]) -> None:
    values = recipe.load("stage1.yaml", ["data.train=null", "data.eval=null"])
    processor = Experiment.of(values).blueprint().processor()
    gc.freeze()
    print("| File | Rows | To the first step | Peak memory | Memory held | Copied by a worker |")
    for rows in sizes:
        for path in in_a_fork(lambda rows=rows: write_manifests(folder, rows)):
            seconds, memory = min(in_a_fork(lambda path=path: first_step(path, processor)) for _ in range(3))
            figures = f"{seconds:.2f} s | {memory}"
            print(f"| {path.suffix}, {path.stat().st_size / 1e6:.0f} MB | {rows:,} | {figures} |", flush=True)


def write_shards(folder: Path, samples: int) -> None:
    """As img2dataset writes them: an image, a text and a JSON file per sample, 5,000 samples to a shard."""
    for first in range(0, samples, 5000):
        with tarfile.open(folder / f"{first:07}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for key in range(first, min(first + 5000, samples)):
                facts = {"key": f"{key:07}", "width": 256, "height": 256, "status": "success"}
                texts = {"txt": CAPTION.format(key).encode(), "json": json.dumps(facts).encode()}
                for kind, data in ({"jpg": random.randbytes(IMAGE_BYTES)} | texts).items():
                    member = tarfile.TarInfo(f"{key:07}.{kind}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


def shards(folder: Path, samples: int) -> None:
    def ours() -> Iterable[tuple[bytes, str]]:
        task = Captioning(f"{folder}/*.tar")
        for draw in range(task.size):
            row = task.rows[shuffled_row(draw, task.size, 0)]
            yield task.pictures(row)[0], row["caption"]

    def theirs() -> Iterable[tuple[bytes, str]]:
        stream = datasets.load_dataset("webdataset", data_files=f"{folder}/*.tar", streaming=True)
        return ((row["jpg"]["bytes"], row["txt"]) for row in stream["train"].decode(False))

    def rate(read: Callable[[], Iterable[tuple[bytes, str]]]) -> float:
        start = time.process_time()
        assert sum(len(image) for image, caption in read() if caption) == samples * IMAGE_BYTES
        return samples / (time.process_time() - start)

    write_shards(folder, samples)
    gc.freeze()
    stock = max(rate(theirs) for _ in range(2))
    print(f"| `datasets` {datasets.__version__} streaming, in order | {stock:,.0f} samples/s | 1.0x |")
    for name in ("palix, shuffled, building its index first", "palix, shuffled"):
        print(f"| {name} | {(speed := rate(ours)):,.0f} samples/s | {speed / stock:.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["manifests", "shards"])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--samples", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PALIX_CACHE"] = f"{folder}/cache"
        if options.what == "manifests":
            manifests(Path(folder), options.rows)
        else:
            shards(Path(folder), options.samples)


if __name__ == "__main__":
    main()
