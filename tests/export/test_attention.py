"""`Model.attention`, against the attention that transformers gives for the exported backbone."""

import math

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

import palix
from palix.api.attention import _by_word
from palix.errors import PalixError
from palix.records import END, IMAGE
from tests.browser import open_page
from tests.export.squares import COLOURS, QUESTION, square

SQUARES = [square(colour) for colour in COLOURS]
PATCHES = 9


@pytest.fixture(scope="module")
def exact(shop):
    return palix.load(shop / "export", precision="32-true", device="cpu")


@pytest.fixture
def theirs(exact, shop, monkeypatch):
    """(layers, written tokens, frames, 3, 3) by transformers, for the one example that was last encoded."""
    t5 = AutoModelForSeq2SeqLM.from_pretrained(shop / "export/backbone", attn_implementation="eager")
    net, read = exact.predictor.net, {}
    net.backbone.encoder.register_forward_pre_hook(lambda _, inputs: read.update(embeddings=inputs[0]))
    monkeypatch.setattr(net, "encode", lambda b, encode=net.encode: read.update(batch=b) or encode(b))

    @torch.no_grad()
    def weights(text, emphasis=0.0):
        tokens = read["batch"].tokens
        labels = torch.tensor([[*exact.predictor.blueprint.tokenizer.encode(text), END]])
        made = t5(
            inputs_embeds=read["embeddings"][None, : len(tokens)], labels=labels, output_attentions=True
        )
        heads = torch.cat(made.cross_attentions)[:, :, :-1]
        if emphasis:
            heads[..., int((tokens == IMAGE).nonzero()[-PATCHES]) :] *= math.exp(emphasis)
            heads /= heads.sum(-1, keepdim=True)
        return heads.mean(1)[..., tokens == IMAGE].unflatten(-1, (-1, 3, 3)).numpy()

    return weights


def test_the_weights_are_transformers(exact, theirs):
    looked = exact.attention(SQUARES[2], use="caption")
    expected = theirs("a red square")
    assert looked.words == ["a", "red", "square"]
    assert expected.std() > 0.02
    np.testing.assert_allclose(looked.weights, expected.mean(0), atol=1e-5)
    np.testing.assert_allclose(exact.attention(SQUARES[2], layers=[-1]).weights, expected[-1], atol=1e-5)


def test_each_frame_has_its_own_weights(exact, theirs):
    looked = exact.attention(palix.Video(SQUARES), QUESTION)
    assert looked.weights.shape[1:] == (8, 3, 3)
    np.testing.assert_allclose(looked.weights, theirs(looked.text).mean(0), atol=1e-5)


def test_shots_are_left_out_of_the_map_and_weigh_less(exact, theirs):
    """In the first layer, as transformers knows no emphasis and so differs after it."""
    shots = [(SQUARES[0], "a blue square"), (SQUARES[1], "a green square")]
    looked = exact.attention(SQUARES[2], shots=shots, layers=[0], max_tokens=1)
    np.testing.assert_allclose(looked.weights, theirs(looked.text, math.log(2))[0, :, -1:], atol=1e-5)


def test_a_batch_gives_what_each_input_gives_alone(exact):
    inputs, questions = [SQUARES[0], SQUARES[1:], SQUARES[2]], [f"{QUESTION} Is it red?", QUESTION, "What?"]
    together = exact.attention(inputs, questions)
    assert [each.text for each in together] == exact.answer(inputs, questions)
    for each, input, question in zip(together, inputs, questions, strict=True):
        np.testing.assert_allclose(each.weights, exact.attention([input], question)[0].weights, atol=1e-5)


def test_a_word_gathers_its_tokens(model):
    tokenizer = model.predictor.blueprint.tokenizer
    tokens = [*tokenizer.encode("red hat é"), END]  # The second is spelled in letters, the third in bytes.
    assert dict(_by_word(tokens, np.arange(9), tokenizer)) == {"red": 0, "hat": 2.5, "é": 6}

    looked = model.attention(SQUARES[2], use="detect", labels="red")
    assert (looked.words[0].count("<loc"), looked.words[1]) == (4, "red")
    for babble in model.attention(SQUARES * 4, temperature=50.0, max_tokens=20):
        assert babble.words == babble.text.split()
        assert len(babble.weights) == len(babble.words)
        assert (babble.weights.sum((1, 2, 3)) <= 1.001).all()


def test_the_drawing_lights_the_patch_with_the_weight(model):
    looked = model.attention(square("blue"), QUESTION)
    looked.weights[:] = 0
    looked.weights[0, 0, 0, 2] = 0.5
    drawn = looked.draw().convert("L")
    assert drawn.getpixel((180, 10)) > 2 * max(drawn.getpixel((100, 10)), drawn.getpixel((180, 90)))


@pytest.mark.parametrize(
    ("input", "options", "message"),
    [
        (SQUARES[0], {"layers": [2]}, "from 0 to 1"),
        (SQUARES[0], {"layers": []}, "from 0 to 1"),
        (SQUARES[0], {"use": "answer"}, "Give one of"),
        (SQUARES[0], {"question": "a", "prompt": "b"}, "Give one of"),
        (None, {"prompt": "a"}, "over an image"),
        ("missing.jpg", {}, "missing.jpg does not exist"),
    ],
)
def test_mistakes_are_refused(model, input, options, message):
    with pytest.raises(PalixError, match=message):
        model.attention(input, **options)


def test_in_a_browser_text_stays_text(model, tmp_path):
    script = "</pre><script>document.write('<hr>')</script>"
    looks = model.attention([SQUARES[0], "<script>.jpg"], script, strict=False)
    looks[0].words[0] = script
    results = [looks, model.answer(SQUARES[0], script), model.classify(SQUARES[0], [script])]
    (file := tmp_path / "cell.html").write_text("".join(result._repr_html_() for result in results))
    page = open_page(file)
    assert not page.all("script") + page.all("hr")
    assert page.text.count(script) >= 4
    assert "<script>.jpg does not exist" in page.text
    assert len(page.all("img")) == len(looks[0].words) + 2
