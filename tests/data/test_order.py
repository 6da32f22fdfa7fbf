from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from palix import report
from palix.console import console
from palix.data.mixture import Mixture
from palix.data.order import capped_shares, draws, shuffled_row
from palix.datamodules import SpanCorruption
from palix.errors import PalixError
from palix.training import PaLIXModule

quick = settings(derandomize=True, database=None, deadline=None, max_examples=40)
weights = st.dictionaries(st.sampled_from("abcdef"), st.floats(0.01, 100) | st.integers(1, 4), min_size=1)


def texts(size, **options):
    rows = [{"id": n, "text": f"a red circle and {n} blue squares above a cross"} for n in range(size)]
    return SpanCorruption(rows, **options)


def prepared(tiny, tasks, steps=None, **options):
    mixture = Mixture(train=tasks, **options)
    mixture.prepare(tiny.processor(), steps)
    return mixture


def contents(step):
    """Each example's task, id and tokens."""
    return [
        (task, id, tokens.tolist())
        for batch in step.batches
        for task, id, tokens in zip(batch.tasks, batch.ids, batch.tokens.split(batch.lengths), strict=True)
    ]


@quick
@given(weights, st.integers(0, 400))
def test_slots_from_any_start_are_those_of_an_unbroken_run(weights, start):
    unbroken = list(draws(weights, 0, start + 20))
    assert list(draws(weights, start, start + 20)) == unbroken[start:]
    for task in weights:
        numbers = [draw for name, draw in unbroken if name == task]
        assert numbers == list(range(len(numbers)))


@quick
@given(weights, st.integers(0, 10**10), st.integers(1, 300))
def test_any_stretch_of_slots_holds_the_tasks_in_proportion(weights, start, length):
    slots = list(draws(weights, start, start + length))
    assert slots[-1:] == list(draws(weights, start + length - 1, start + length))
    counts = Counter(task for task, _ in slots)
    for task, weight in weights.items():
        share = weight / sum(weights.values())
        assert abs(counts[task] - share * length) <= 1 + share * len(weights)


@quick
@given(st.integers(1, 200), st.integers(0, 10**6), st.integers())
def test_an_epoch_holds_every_row_once(rows, epoch, seed):
    order = [shuffled_row(draw, rows, seed) for draw in range(epoch * rows, (epoch + 1) * rows)]
    assert sorted(order) == list(range(rows))


def test_each_epoch_and_seed_has_its_own_even_order():
    orders = [
        tuple(shuffled_row(20 * epoch + n, 20, seed) for n in range(20))
        for epoch in range(30)
        for seed in (0, 1)
    ]
    assert len(set(orders)) == 60
    firsts = Counter(shuffled_row(0, 5, seed) for seed in range(2000))
    assert all(330 < count < 470 for count in firsts.values())


@quick
@given(st.lists(st.tuples(st.floats(0.01, 100), st.floats(0.01, 1)), min_size=2, max_size=6))
def test_capped_tasks_get_their_cap_and_the_others_stay_in_proportion(pairs):
    weights, caps = (dict(enumerate(values)) for values in zip(*pairs, strict=True))
    assume(sum(caps.values()) >= 1)
    shares = capped_shares(weights, caps)
    rate = max(shares[task] / weights[task] for task in shares)
    assert sum(shares.values()) == pytest.approx(1)
    assert shares == pytest.approx({task: min(caps[task], rate * weights[task]) for task in shares})


@settings(quick, max_examples=15)
@given(st.integers(2, 7), st.integers(0, 10**6), st.integers(1, 200))
def test_a_step_holds_the_same_examples_at_any_world_size(tiny, ranks, number, budget):
    mixture = prepared(tiny, {"a": texts(5), "b": texts(9, weight=2)}, global_batch_size=7)
    whole = contents(mixture.training_steps()[number])
    mixture.micro_batch_tokens = budget
    parts = [contents(mixture.training_steps(rank, ranks)[number]) for rank in range(ranks)]
    assert sorted(example for part in parts for example in part) == sorted(whole)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@settings(quick, max_examples=10)
@given(st.floats(0.3, 3), st.integers(0, 99))
def test_dropping_a_task_leaves_the_others_sequences_intact(tiny, weight, seed):
    def sequence_of_a(**others):
        steps = prepared(tiny, {"a": texts(4), **others}, global_batch_size=1, seed=seed).training_steps()
        return [example for number in range(30) for example in contents(steps[number]) if example[0] == "a"]

    assert sequence_of_a(b=texts(3), c=texts(5, weight=weight))[:6] == sequence_of_a(b=texts(3))[:6]


def test_a_small_set_is_seen_no_more_often_than_the_cap(tiny):
    mixture = prepared(tiny, {"small": texts(3, max_epochs=2), "large": texts(100)}, 10, global_batch_size=6)
    steps = mixture.training_steps()
    seen = Counter((task, id) for number in range(10) for task, id, _ in contents(steps[number]))
    assert [seen["small", id] for id in "012"] == [2, 2, 2]
    assert seen.total() == 60


def test_a_run_may_use_up_its_data_but_not_outlast_it(tiny):
    tasks = {name: texts(size, max_epochs=1) for name, size in zip("abc", (7, 2, 1), strict=True)}
    assert prepared(tiny, tasks, 10, global_batch_size=1).shares == pytest.approx(
        {"a": 0.7, "b": 0.2, "c": 0.1}
    )
    with pytest.raises(PalixError, match="lasts for 10 steps, not 11"):
        prepared(tiny, tasks, 11, global_batch_size=1).training_steps()


def test_implied_epochs_are_shown_before_training_and_real_shares_logged_during_it(tiny, plain_trainer):
    mixture = prepared(tiny, {"small": texts(10), "large": texts(10_000)}, 1000, global_batch_size=4)
    with console.capture() as shown:
        report.mixture(mixture)
    lines = [line.split() for line in shown.get().splitlines()]
    assert ["small", "10", "50.0%", "200.00"] in lines
    assert ["large", "10,000", "50.0%", "0.20"] in lines

    trainer = plain_trainer(max_steps=2)
    trainer.fit(PaLIXModule(tiny), mixture)
    assert (
        trainer.callback_metrics["train/share/small"] == trainer.callback_metrics["train/share/large"] == 0.5
    )
