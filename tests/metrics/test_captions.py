import json
import random
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from palix import metrics
from palix.errors import PalixError
from palix.metrics.ptb import tokenize
from palix.records import Prediction

AWKWARD = """\
The man's dog isn't here; it cannot come, and we're gonna wait!!
A (brown) dog [left] and a {cat} near a 3.5-inch T-shirt, black/white, from the U.S.
A sign says "SALE: $5, 10% off" at 3:30pm on 12/25/2020... really?!
Two kids’ bikes — one’s red – lean on Mr. O'Brien’s “café”, St. Louis, Mo.
Rock 'n' roll at 5 o'clock in the '90s with y'all, ma'am
A 5'10" player wears no. 23, a 1/2 zip, ½ a sock and 1,000-foot laces
An AT&T ad for M&M's, R&amp;B and fish & chips at www.example.com or (555) 123-4567
A dog.The cat,a bird;a fish:a cow -- etc., e.g. this/that/other/more
Vitamin C. The jar holds £5, €3 and 25¢ at 20°C #sale @home :) 😀
A <unk> next to <extra_id_0> in photo_1 and IMG.jpg
Ein Mädchen trägt große Schuhe. Девочка бежит! लड़की दौड़ रही है। ¿Qué pasa? 소녀가 달린다."""


@pytest.fixture(scope="module")
def official_tokens(tmp_path_factory):
    """Runs the jar itself, since pycocoevalcap's wrapper writes into its own installation."""
    wrapper = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer")
    if not shutil.which("java"):
        pytest.skip("needs Java")
    jar = Path(wrapper.__file__).with_name(wrapper.STANFORD_CORENLP_3_4_1_JAR)
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]

    def run(captions):
        text = "".join(caption.replace("\n", " ") + "\n" for caption in captions)
        lines = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
        return [
            [token for token in line.split() if token not in wrapper.PUNCTUATIONS]
            for line in lines.splitlines()
        ]

    return run


def flickr_captions(data_dir):
    for line in (data_dir / "flickr8k/Flickr8k.token.txt").read_text().splitlines():
        key, caption = line.split("\t")
        yield key.partition("#")[0], caption


def coco_captions(data_dir):
    for path in sorted(data_dir.glob("coco_mini/annotations/captions_*.json")):
        for annotation in json.loads(path.read_text())["annotations"]:
            yield str(annotation["image_id"]), annotation["caption"]


def held_out(captions):
    by_image = defaultdict(list)
    for image, caption in captions:
        by_image[image].append(caption)
    return [Prediction(image, first, tuple(rest)) for image, (first, *rest) in by_image.items()]


def test_tokens_follow_the_treebank():
    caption = 'The man\'s (brown) dog cannot fit a 3.5-inch T-shirt, "U.S." size: $5!!'
    expected = "the man 's -lrb- brown -rrb- dog can not fit a 3.5-inch t-shirt u.s. size $ 5 !!"
    assert " ".join(tokenize(caption)) == expected


def test_awkward_captions_tokenise_as_in_java(official_tokens):
    rng = random.Random(0)
    words = [
        "a",
        "The",
        "dog",
        "man's",
        "don't",
        "No",
        "St",
        "etc",
        "U.S",
        "B",
        "10",
        "3.5",
        "T-shirt",
        "café",
    ]
    marks = [*".,;:!?'\"()-/&$%#*’“”—…", "...", ". ", ", ", *" " * 10]
    noise = ["".join(rng.choice(words) + rng.choice(marks) for _ in range(4)) + " end" for _ in range(1500)]
    captions = AWKWARD.splitlines() + noise
    assert [tokenize(caption) for caption in captions] == official_tokens(captions)


def test_real_captions_tokenise_as_in_java(data_dir, official_tokens):
    captions = [f"{caption} end" for _, caption in (*flickr_captions(data_dir), *coco_captions(data_dir))]
    assert [tokenize(caption) for caption in captions] == official_tokens(captions)


@pytest.mark.parametrize("read", [flickr_captions, coco_captions])
def test_raw_captions_score_as_in_the_official_pipeline(data_dir, official_tokens, read):
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    predictions = held_out(read(data_dir))[:500]
    tokens = iter(official_tokens([text for p in predictions for text in (p.prediction, *p.references)]))
    candidates, references = {}, {}
    for example in predictions:
        candidates[example.id] = [" ".join(next(tokens))]
        references[example.id] = [" ".join(next(tokens)) for _ in example.references]
    official = {
        "cider": Cider().compute_score(references, candidates)[0],
        "bleu": Bleu().compute_score(references, candidates, verbose=0)[0][3],
        "rouge_l": Rouge().compute_score(references, candidates)[0],
    }
    for name, value in official.items():
        assert metrics.create(name).score(predictions)[name] == pytest.approx(100 * value, abs=0.01)


def test_published_caption_scores(data_dir):
    references, candidates, published = (
        json.loads((data_dir / "scorer_coco_caption" / name).read_text())
        for name in ("gts.json", "res.json", "expected.json")
    )
    predictions = [Prediction(image, candidates[image][0], tuple(references[image])) for image in references]
    scores = {}
    for name in ("cider", "bleu", "rouge_l"):
        scores |= metrics.create(name).score(predictions)
    names = {"cider": "CIDEr", "rouge_l": "ROUGE_L", "bleu": "Bleu_4"} | {
        f"bleu_{n}": f"Bleu_{n}" for n in (1, 2, 3)
    }
    assert scores == pytest.approx(
        {ours: 100 * published[theirs] for ours, theirs in names.items()}, abs=0.05
    )


def test_cider_of_empty_short_and_repetitive_captions():
    official = pytest.importorskip("pycocoevalcap.cider.cider").Cider()
    rng = random.Random(0)

    def caption():
        return " ".join(rng.choices(["a", "dog", "cat", "runs", "sits"], k=rng.randrange(7)))

    predictions = [
        Prediction(str(n), caption(), tuple(caption() for _ in range(1 + n % 3))) for n in range(60)
    ]
    expected, _ = official.compute_score(
        {p.id: list(p.references) for p in predictions}, {p.id: [p.prediction] for p in predictions}
    )
    assert metrics.create("cider").score(predictions)["cider"] == pytest.approx(100 * expected)


@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("两只狗，在2个T恤旁。", "两 只 狗 在 2 个 t 恤 旁"),
        ("「コーヒー」を飲む。", "コ ー ヒ ー を 飲 む"),
        ("น้ำ ดี", "น้ ำ ดี"),
    ],
)
def test_unspaced_scripts_get_a_token_per_character(caption, tokens):
    assert tokenize(caption) == tokens.split()


def test_chinese_cider_gives_partial_credit_without_java(monkeypatch):
    monkeypatch.setenv("PATH", "")
    cider = metrics.create("cider")
    predictions = [
        Prediction("1", "一只狗在草地上奔跑。", ("黑狗在草地上跑。",)),
        Prediction("2", "两个孩子踢足球。", ("孩子们在踢足球。",)),
    ]
    assert 100 < cider.score(predictions)["cider"] < 1000
    assert "Chinese" in cider.describe(predictions)
    assert cider.describe([Prediction("1", "a dog", ("a dog",))]) == "PTB tokenizer"


def test_cider_explains_a_set_of_one_image():
    with pytest.raises(PalixError, match="at least two images"):
        metrics.create("cider").score([Prediction("1", "a dog", ("a dog",))])
