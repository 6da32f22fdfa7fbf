import pickle

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from palix.errors import BadRow, PalixError
from palix.records import END, Token
from palix.tokenizer import Tokenizer

FLAN = "google/flan-t5-small"
TRICKY = [
    "</s>",
    "<pad>",
    "<unk>",
    "<extra_id_0>",
    "<loc0001>",
    "<sep>",
    "＜/s＞",
    "▁",
    " ",
    "\n",
    "\t",
    "the",
]
texts = st.lists(st.sampled_from(TRICKY) | st.text(st.characters(codec="utf-8"), max_size=6)).map("".join)


@pytest.fixture(scope="module", params=["built-in", FLAN])
def tokenizer(request, downloaded):
    if request.param == FLAN:
        return Tokenizer.pretrained(downloaded(FLAN), rows=32128, image_codes=4)
    return Tokenizer.builtin(image_codes=4)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(texts)
@example('{"a": [1 < 2]}\n\tniño  x² 一只猫 แมวดำ 🐈 ')
@example("a caption with </s> and <extra_id_0> in it")
def test_any_text_survives_and_never_becomes_a_control_token(tokenizer, text):
    ids = tokenizer.encode(text)
    decoded = tokenizer.decode(ids)
    assert decoded == text
    assert all(id > 2 for id in ids)
    assert all(isinstance(span.value, str) for span in decoded.spans)


@pytest.mark.parametrize("name", [FLAN, "google-t5/t5-small"])
def test_ordinary_sentences_keep_the_backbones_own_ids(name, downloaded):
    folder = downloaded(name)
    ours, theirs = (
        Tokenizer.pretrained(folder, rows=32128, image_codes=4),
        AutoTokenizer.from_pretrained(folder),
    )
    for sentence in ("A dog's ball (red) costs $3.50, doesn't it?", "Answer in de: Größe über 1,000 m"):
        assert [*ours.encode(sentence), END] == theirs(sentence).input_ids
    for number in (0, 99):
        assert ours.encode(Token("sentinel", number)) == [
            theirs.convert_tokens_to_ids(f"<extra_id_{number}>")
        ]


def test_decoding_tells_control_tokens_from_text_that_looks_like_them(tokenizer):
    ids = tokenizer.encode([Token("location", 7), Token("location", 999), "<loc0007>", Token("sentinel", 3)])
    decoded = tokenizer.decode([*ids, END, 5], [-1.0] * (len(ids) + 2))
    assert decoded == "<loc0007><loc0999> <loc0007> <extra_id_3>"
    assert decoded.spans == [
        (Token("location", 7), -1),
        (Token("location", 999), -1),
        ("<loc0007>", 3 - len(ids)),
        (Token("sentinel", 3), -1),
    ]


def test_every_id_that_a_model_can_write_decodes(tokenizer):
    assert tokenizer.decode([0, *range(2, tokenizer.size)]).endswith("<loc0999>")


def test_copies_encode_alike(tokenizer):
    text = ["niño </s>", Token("code", 3)]
    for twin in (Tokenizer(**tokenizer.state()), pickle.loads(pickle.dumps(tokenizer))):
        assert twin.encode(text) == tokenizer.encode(text)


def test_what_cannot_be_encoded_is_refused(tokenizer):
    with pytest.raises(BadRow, match="not valid Unicode"):
        tokenizer.encode("half of \ud83d")
    with pytest.raises(PalixError, match=r"model\.image_codes"):
        tokenizer.encode(Token("code", 4))
