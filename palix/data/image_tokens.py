"""Image tokenizers. Each has a number of `codes`, and turns an image into a (rows, columns) array of them."""

import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.cluster.vq import kmeans2, vq

from palix.data.order import shuffled_row
from palix.data.pictures import decode, pictures_of
from palix.data.rows import Rows
from palix.errors import BadRow, PalixError

SIDE = 4
"""Each cell is shrunk to this many pixels on a side before it is matched."""
PATCHES_TO_FIT = 20_000


class PatchCodebook:
    """k-means on patches of the training images. One source always gives the same codes."""

    def __init__(self, *, codes: int = 512, grid: int = 16, source: Any = None) -> None:
        """Without a `source`, it is fitted to its task's training images."""
        if codes < 1 or grid < 1:
            raise ValueError("codes and grid are 1 or more")
        self.codes, self.grid, self.source = codes, grid, source
        self.centres: np.ndarray | None = None

    def fit(self, rows: Rows) -> None:
        patches = []
        for draw in range(min(len(rows), max(64, PATCHES_TO_FIT // self.grid**2))):
            with suppress(BadRow):
                for picture in pictures_of(rows[shuffled_row(draw, len(rows), "codebook")], 1, "pyav")[:1]:
                    patches.append(self._patches(decode(picture, self.grid * SIDE)[0]))
        if not patches:
            raise PalixError(f"No image of {rows.source} could be read, to fit the image tokenizer on.")
        points = np.concatenate(patches)
        # Centres start apart, and at common patches first, so that plain areas get codes of their own.
        distinct, counts = np.unique(points, axis=0, return_counts=True)
        size = min(self.codes, len(distinct))
        first = distinct[np.random.RandomState(0).choice(len(distinct), size, False, counts / len(points))]
        with warnings.catch_warnings(action="ignore"):  # A centre that loses all its patches just stays.
            self.centres = kmeans2(points, first, iter=10, minit="matrix")[0]

    def __call__(self, image: Image.Image) -> np.ndarray:
        return vq(self._patches(image), self.centres)[0].reshape(self.grid, self.grid)

    def _patches(self, image: Image.Image) -> np.ndarray:
        pixels = np.asarray(image.resize((self.grid * SIDE,) * 2, Image.Resampling.BOX), dtype=np.float64)
        return pixels.reshape(self.grid, SIDE, self.grid, -1).swapaxes(1, 2).reshape(self.grid**2, -1)


class PretrainedVQ:
    """A diffusers `VQModel`, by id or folder. It needs the `vq` extra."""

    def __init__(
        self,
        name: str,
        *,
        subfolder: str | None = None,
        resolution: int = 256,
        pixel_range: tuple[float, float] = (-1.0, 1.0),
    ) -> None:
        self.name, self.subfolder = name, subfolder
        self.resolution, self.pixel_range = resolution, pixel_range

    @cached_property
    def model(self) -> Any:
        try:
            from diffusers import VQModel

            return VQModel.from_pretrained(self.name, subfolder=self.subfolder, use_safetensors=True).eval()
        except ImportError:
            raise PalixError(
                'PretrainedVQ needs diffusers. In the palix folder, run: pip install ".[vq]"'
            ) from None
        except (OSError, ValueError) as error:
            raise PalixError(
                f"Cannot load the VQ model {self.name!r}. {str(error).splitlines()[0]}"
            ) from None

    @property
    def codes(self) -> int:
        return int(self.model.config.num_vq_embeddings)

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def __call__(self, image: Image.Image) -> np.ndarray:
        resized = image.resize((self.resolution,) * 2, Image.Resampling.BICUBIC)
        pixels = torch.from_numpy(np.array(resized)).permute(2, 0, 1)[None] / 255
        low, high = self.pixel_range
        latents = self.model.encode(low + (high - low) * pixels).latents
        _, _, (*_, codes) = self.model.quantize(latents)
        return codes.reshape(latents.shape[2:]).numpy()
