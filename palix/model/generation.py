"""Greedy, sampled and beam decoding with a cache. Finished examples leave the batch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed.fsdp import FSDPModule

from palix.model.attention import Memory
from palix.model.backbone import Backbone
from palix.model.ragged import sent
from palix.model.stepping import Replayed, Stepper
from palix.records import END, LOCATION_BINS, PAD, Decoding

RUN = 128


class Hypothesis(NamedTuple):
    tokens: list[int]
    log_probs: list[float]


class Writer:
    """What has been written so far: `hypotheses` rows for each example still in the batch."""

    def __init__(self, stepper: Stepper, memory: Memory, decoding: Decoding) -> None:
        self.stepper, self.hypotheses = stepper, decoding.beams
        self.pools = decoding.boxes and not decoding.temperature
        self.examples = list(range(len(memory.lengths)))
        self.tokens = torch.full((len(self.examples) * self.hypotheses, 1), PAD, device=memory.states.device)
        self.log_probs = torch.zeros_like(self.tokens, dtype=torch.float32)

    def predict(self) -> Tensor:
        """(rows, vocabulary) log-probabilities of each row's next token."""
        log_probs = self.stepper.log_probs(self.tokens[:, -1])
        return pool_locations(log_probs) if self.pools else log_probs

    def extend(self, tokens: Tensor, log_probs: Tensor, parents: Tensor | None = None) -> None:
        if parents is not None:
            self._keep_rows(parents)
            self.stepper.follow(parents.view(-1, self.hypotheses) % self.hypotheses)
        self.tokens = torch.cat([self.tokens, tokens[:, None]], dim=1)
        self.log_probs = torch.cat([self.log_probs, log_probs[:, None]], dim=1)

    def keep(self, places: list[int]) -> None:
        """Goes on with only the examples at these places in the batch."""
        if len(places) == len(self.examples):
            return
        self.examples = [self.examples[place] for place in places]
        if places:
            kept = sent(places, self.tokens.device)
            rows = torch.arange(len(self.tokens), device=kept.device).view(-1, self.hypotheses)
            self._keep_rows(rows[kept].flatten())
            self.stepper.keep(kept)

    def written(self, row: int) -> Hypothesis:
        return Hypothesis(self.tokens[row, 1:].tolist(), self.log_probs[row, 1:].tolist())

    def _keep_rows(self, rows: Tensor) -> None:
        self.tokens, self.log_probs = self.tokens[rows], self.log_probs[rows]


@torch.no_grad()
def generate(
    backbone: Backbone,
    memory: Memory,
    decoding: Decoding,
    seeds: Sequence[int] | None = None,
    any_rank: Callable[[bool], bool] = bool,
) -> list[Hypothesis]:
    """One hypothesis per example. With `seeds`, an example's sample does not depend on its batch.

    Ranks that share sharded weights must run the decoder equally often: `any_rank` tells whether
    one of them is still writing.
    """
    # FSDP's gathering of weights suits neither a CUDA graph nor inference mode.
    is_whole = not any(isinstance(block, FSDPModule) for block in backbone.decoder.blocks)
    stepping = Replayed if memory.states.is_cuda and is_whole else Stepper
    with torch.inference_mode() if is_whole else nullcontext():
        writer = Writer(stepping(backbone, memory, decoding), memory, decoding)
        search = BeamSearch(writer, decoding) if decoding.beams > 1 else SingleSearch(writer, decoding, seeds)
        for step in range(decoding.max_tokens):
            if not any_rank(bool(writer.examples)):
                break
            if writer.examples:
                search.advance(step)
            else:
                first = Memory(memory.states[: memory.lengths[0]], memory.lengths[:1])
                backbone.decode(first, memory.states.new_zeros(1, dtype=torch.long), [[1]])
    return [search.results[example] for example in range(len(memory.lengths))]


def pool_locations(log_probs: Tensor) -> Tensor:
    """Gives the likeliest location the probability of all locations together.

    A box's probability is spread over many neighbouring bins. Bin by bin it would lose to the end
    token even when another box is far likelier than the end.
    """
    locations = log_probs[:, -LOCATION_BINS:]
    locations += locations.logsumexp(1, keepdim=True) - locations.amax(1, keepdim=True)
    return log_probs


def likeliest(log_probs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`, several times faster: the best tokens lie in the runs of tokens with the best maxima."""
    rows, size = log_probs.shape
    if size // RUN <= count:
        return log_probs.topk(count)
    runs = log_probs.unfold(1, RUN, RUN).amax(2).topk(count).indices
    within = torch.arange(RUN, device=runs.device)
    rest = (size // RUN * RUN + within[: size % RUN]).expand(rows, -1)
    candidates = torch.cat([(runs[..., None] * RUN + within).flatten(1), rest], dim=1)
    values, picks = log_probs.gather(1, candidates).topk(count)
    return values, candidates.gather(1, picks)


class SingleSearch:
    """One hypothesis per example: the likeliest token, or a sampled one."""

    def __init__(self, writer: Writer, decoding: Decoding, seeds: Sequence[int] | None) -> None:
        self.writer, self.decoding = writer, decoding
        self.results: dict[int, Hypothesis] = {}
        if decoding.temperature:
            seeds = seeds or torch.randint(2**62, (len(writer.examples),)).tolist()
            generators = (torch.Generator().manual_seed(seed) for seed in seeds)
            draws = [torch.rand(decoding.max_tokens, generator=generator) for generator in generators]
            self.draws = torch.stack(draws).to(writer.tokens.device)

    def advance(self, step: int) -> None:
        writer, log_probs = self.writer, self.writer.predict()
        if self.decoding.temperature:
            tokens = self._sample(log_probs, self.draws[writer.examples, step])
        else:
            tokens = log_probs.argmax(1)
        writer.extend(tokens, log_probs.gather(1, tokens[:, None])[:, 0])

        unfinished = []
        for row, token in enumerate(tokens.tolist()):
            if token == END or step + 1 == self.decoding.max_tokens:
                self.results[writer.examples[row]] = writer.written(row)
            else:
                unfinished.append(row)
        writer.keep(unfinished)

    def _sample(self, log_probs: Tensor, draws: Tensor) -> Tensor:
        probs, tokens = (log_probs / self.decoding.temperature).softmax(1).sort(1, descending=True)
        nucleus = probs.masked_fill(probs.cumsum(1) - probs >= self.decoding.top_p, 0).cumsum(1)
        return tokens.gather(1, torch.searchsorted(nucleus, draws[:, None] * nucleus[:, -1:]))[:, 0]


class BeamSearch:
    """Finished hypotheses are ranked by log-probability over length ** length_penalty, as in transformers."""

    def __init__(self, writer: Writer, decoding: Decoding) -> None:
        self.writer, self.decoding = writer, decoding
        self.finished: list[list[tuple[float, Hypothesis]]] = [[] for _ in writer.examples]
        self.results: dict[int, Hypothesis] = {}

    def advance(self, step: int) -> None:
        writer, beams = self.writer, self.decoding.beams
        # Each beam can end only once, so twice as many candidates always leave enough that go on.
        log_probs, tokens = likeliest(writer.predict(), 2 * beams)
        totals = (writer.log_probs.sum(1, keepdim=True) + log_probs).view(len(writer.examples), -1)
        totals, picks = (totals if step else totals[:, : 2 * beams]).topk(2 * beams)
        first_rows = torch.arange(len(picks), device=picks.device)[:, None] * beams
        parents = first_rows + picks // (2 * beams)
        tokens, log_probs = (values.view(len(picks), -1).gather(1, picks) for values in (tokens, log_probs))

        last_step = step + 1 == self.decoding.max_tokens
        scores = totals / (step + 1) ** self.decoding.length_penalty
        if (ends := ((tokens[:, :beams] == END) | last_step).nonzero(as_tuple=True))[0].numel():
            written = (
                torch.cat([earlier[parents[ends], 1:], last[ends][:, None]], dim=1).tolist()
                for earlier, last in ((writer.tokens, tokens), (writer.log_probs, log_probs))
            )
            for place, score, *hypothesis in zip(
                ends[0].tolist(), scores[ends].tolist(), *written, strict=True
            ):
                self._finish(writer.examples[place], score, Hypothesis(*hypothesis))

        best, going = scores.masked_fill(tokens == END, -torch.inf).topk(beams)
        writer.extend(*(values.gather(1, going).flatten() for values in (tokens, log_probs, parents)))
        hopes = zip(writer.examples, best[:, 0].tolist(), strict=True)
        writer.keep(
            [place for place, (example, hope) in enumerate(hopes) if self._may_improve(example, hope)]
        )

    def _finish(self, example: int, score: float, hypothesis: Hypothesis) -> None:
        ranked = sorted([*self.finished[example], (score, hypothesis)], key=lambda pair: -pair[0])
        self.finished[example], self.results[example] = ranked[: self.decoding.beams], ranked[0][1]

    def _may_improve(self, example: int, score: float) -> bool:
        finished = self.finished[example]
        return len(finished) < self.decoding.beams or score > finished[-1][0]
