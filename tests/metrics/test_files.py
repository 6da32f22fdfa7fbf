import json
import subprocess
import sys

import pytest

from palix import metrics, score
from palix.errors import PalixError
from palix.records import Box, Prediction

GOOD_LINE = '{"id": "a", "prediction": "cat", "references": ["cat"]}'


def test_round_trip_writes_only_what_is_set(tmp_path):
    truth = Box("猫", (1, 2, 3, 4), crowd=True, area=2.5)
    predictions = [
        Prediction("plain", "line\u2028break\n", ("one", "two")),
        Prediction("boxes", "", (), (Box("猫", (1, 2, 3, 4.5), 0.25),), (truth,), {"malformed": 1}),
        Prediction("none found", "", boxes=(), reference_boxes=()),
        Prediction("broken", "", error="truncated file"),
    ]
    path = tmp_path / "predictions" / "task.jsonl"
    metrics.write_predictions(path, predictions)
    assert metrics.read_predictions(path) == predictions
    plain, boxes, *_ = map(json.loads, path.read_bytes().splitlines())
    assert list(plain) == ["id", "prediction", "references"]
    assert boxes["boxes"] == [{"label": "猫", "score": 0.25, "box": [1, 2, 3, 4.5]}]


def test_hand_made_files(tmp_path):
    path = tmp_path / "p.jsonl"
    path.write_bytes(
        b'\xef\xbb\xbf{"id": 0, "prediction": 2, "references": [2, 2.5]}\r\n  \r\n'
        b'{"id": "b", "prediction": "", "references": "cat", "details": null, "error": null}'
    )
    assert metrics.read_predictions(path) == [
        Prediction("0", "2", ("2", "2.5")),
        Prediction("b", "", ("cat",)),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (GOOD_LINE, "'a' is already on line 1"),
        ('{"id": "b", "prediction": "cat"}', "no value for 'references'"),
        ('{"id": "b", "caption": "cat", "references": ["cat"]}', "no value for 'prediction'"),
        ('{"prediction": "cat", "references": ["cat"]}', "no value for 'id'"),
        ('{"id": "b", "prediction": ["cat"], "references": ["cat"]}', "'prediction' holds"),
        ('{"id": "b", "prediction": "cat", "references": [null]}', "'references' holds null"),
        ('{"id": "b", "prediction": "cat", "references": [], "details": 3}', "'details' must be"),
        (
            '{"id": "b", "boxes": [{"label": "cat", "box": [1, 2, 3]}], "reference_boxes": []}',
            "'boxes' must be",
        ),
        ('{"id": "b", "prediction": "ca', "not JSON"),
        ("[1, 2]", "not a JSON object"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    path = tmp_path / "p.jsonl"
    path.write_text(f"{GOOD_LINE}\n\n{line}\n")
    with pytest.raises(PalixError, match=rf"p\.jsonl, line 3: .*{message}"):
        metrics.read_predictions(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "Cannot read"), (b"\n", "no predictions"), (GOOD_LINE.encode("utf-16"), "UTF-8")],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "p.jsonl").write_bytes(content)
    with pytest.raises(PalixError, match=message):
        metrics.read_predictions(tmp_path / "p.jsonl")


@pytest.fixture
def path(tmp_path):
    predictions = [
        Prediction("1", "cat", ("cat",), details={"kind": "pet"}),
        Prediction("2", "cow", ("cow",), details={"kind": "farm"}),
        Prediction("3", "hen", ("pig",), details={"kind": "farm"}),
        Prediction("4", "", ("dog",), details={"kind": "pet"}, error="truncated file"),
    ]
    metrics.write_predictions(tmp_path / "p.jsonl", predictions)
    return str(tmp_path / "p.jsonl")


def test_score_prints_json_and_reports_unreadable_examples(path, capsys):
    score.main(["exact_match", path, "--by", "kind"])
    out, err = capsys.readouterr()
    assert json.loads(out) == {
        "exact_match": 50,
        "by_kind": {"farm": {"exact_match": 50}, "pet": {"exact_match": 50}},
    }
    assert "1 of 4" in err


@pytest.mark.parametrize(
    ("flags", "keys"), [([], ["bleu"]), (["--all"], ["bleu", "bleu_1", "bleu_2", "bleu_3"])]
)
def test_score_adds_sub_scores_only_on_request(path, capsys, flags, keys):
    score.main(["bleu", path, *flags])
    assert list(json.loads(capsys.readouterr().out)) == keys


def test_score_names_the_file_that_does_not_suit_the_metric(path):
    with pytest.raises(PalixError, match=r"p\.jsonl: .*reference_boxes"):
        score.main(["map", path])


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "palix.score", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "usage: palix score" in result.stdout
    assert "torch" not in result.stderr
