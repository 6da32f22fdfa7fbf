"""An inverted-file index: a query is compared only with the vectors of the clusters nearest to it."""

import math

import numpy as np
import torch
from torch import Tensor

FEW = 20_000
"""So many vectors are all compared, which is exact and no slower."""
PROBES = 16
SAMPLES_PER_CLUSTER, ROUNDS = 32, 6


class Nearest:
    """It uses torch for its products, since torch keeps to one thread in each worker."""

    def __init__(self, vectors: np.ndarray) -> None:
        """`vectors` is (count, width), each of length 1."""
        stored = torch.from_numpy(vectors).half()
        self.centres = _centres(stored, 1 if len(stored) <= FEW else math.isqrt(len(stored)))
        homes = _homes(stored, self.centres)
        self.numbers = homes.argsort(stable=True)
        self.vectors = stored[self.numbers]
        self.starts = [0, *homes.bincount(minlength=len(self.centres)).cumsum(0).tolist()]

    def search(self, queries: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The cosines and numbers of each query's nearest vectors, best first: (queries, most) each."""
        asked, probes = torch.from_numpy(queries).float(), min(PROBES, len(self.centres))
        probed = (asked @ self.centres.T).topk(probes).indices.flatten()
        cosines = torch.full((len(probed), most), -1.0)
        places = torch.zeros((len(probed), most), dtype=torch.long)
        visitors = probed.argsort().split(probed.bincount().tolist())
        for visits, start, stop in zip(visitors, self.starts, self.starts[1:], strict=False):
            if len(visits) and (count := min(most, stop - start)):
                best = (asked[visits // probes] @ self.vectors[start:stop].float().T).topk(count)
                cosines[visits, :count], places[visits, :count] = best.values, best.indices + start
        best = cosines.view(len(asked), -1).topk(most)
        return best.values.numpy(), self.numbers[places.view(len(asked), -1).gather(1, best.indices)].numpy()


def _centres(vectors: Tensor, count: int) -> Tensor:
    """Spherical k-means on a sample, the same every time."""
    drawn = torch.randperm(len(vectors), generator=torch.Generator().manual_seed(0))
    sample = vectors[drawn[: count * SAMPLES_PER_CLUSTER]].float()
    centres = sample[:count]
    for _ in range(ROUNDS):
        centres = torch.nn.functional.normalize(centres.index_add(0, _homes(sample, centres), sample))
    return centres


def _homes(vectors: Tensor, centres: Tensor) -> Tensor:
    return torch.cat([(part.float() @ centres.T).max(1).indices for part in vectors.split(1024)])
