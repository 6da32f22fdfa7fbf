import json
from types import SimpleNamespace

import pytest
import sentencepiece
import torch
import transformers
from PIL import Image

from palix.errors import PalixError
from palix.labelling import vqa
from palix.labelling.answers import candidates, token_f1
from palix.labelling.models import Writer
from palix.labelling.translate import Request, Translator

T5 = ("--model", "google-t5/t5-small", "--beams", 1)
DOGS, MAN = "Two black dogs are running through the snow.", "A man is holding a red umbrella."


@pytest.fixture
def source(tmp_path):
    def write(*rows):
        for row in rows:
            Image.new("RGB", (8, 8)).save(tmp_path / row["image"])
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "rows.jsonl"

    return write


@pytest.fixture(scope="module")
def parse():
    return pytest.importorskip("en_core_web_sm").load()


def test_candidates_are_the_captions_things_qualities_and_actions(parse):
    found = candidates(parse(DOGS))
    assert {"two", "black", "dogs", "running", "snow", "two black dogs", "through the snow"} <= set(found)
    assert not {"are", "the", "through", "the snow"}.intersection(found)
    assert "holding a red" not in candidates(parse(MAN))


def test_token_f1_counts_shared_words_but_not_articles_or_marks():
    assert token_f1("The snow.", "in the snow") == pytest.approx(2 / 3)
    assert token_f1("red red hat", "red hat") == pytest.approx(0.8)
    assert token_f1("a dog", "a cat") == token_f1("", "") == 0


def test_only_questions_that_lead_back_are_kept_and_others_borrow_them(
    label, source, parse, examples, monkeypatch
):
    questions = {
        "two": "How many dogs are there?",
        "snow": "What do the dogs eat?",
        "black": "What color are the black dogs?",
    }
    replies = {
        (DOGS, questions["two"]): "2",
        (DOGS, questions["snow"]): "meat",
        (DOGS, questions["black"]): "black",
    }
    script = {vqa.ASK.format(caption=DOGS, answer=answer): asked for answer, asked in questions.items()}
    script |= {vqa.CHECK.format(caption=c, question=q): reply for (c, q), reply in replies.items()}
    script[vqa.ASK_WHETHER.format(caption=MAN)] = whether = "Is a man holding an umbrella?"
    script[vqa.CHECK_WHETHER.format(caption=MAN, question=whether)] = "Yes"
    script[vqa.CHECK_WHETHER.format(caption=DOGS, question=whether)] = "no"
    scripted = SimpleNamespace(
        write=lambda prompts, **_: [script.get(prompt, "unanswerable") for prompt in prompts],
        check_length=lambda texts: None,
        tokenizer=SimpleNamespace(encode=lambda *_, **__: [0]),
    )
    monkeypatch.setattr(vqa, "Writer", lambda *_: scripted)

    label("vqa", source({"image": "dogs.png", "caption": DOGS}, {"image": "man.png", "caption": MAN}))
    assert {(each.images[0].stem, each.prompt, *each.references) for each in examples("VQA")} == {
        ("dogs", "Answer in en: How many dogs are there?", "two"),
        ("dogs", f"Answer in en: {whether}", "no"),
        ("man", f"Answer in en: {whether}", "yes"),
        ("man", "Answer in en: How many dogs are there?", "zero"),
    }


def test_a_real_model_asks_about_a_caption(label, source, parse, examples):
    rows = label("vqa", source({"image": "dogs.png", "caption": "Two dogs are running."}))
    assert any(row["question"].startswith("How many dogs") and row["answer"] == ["two"] for row in rows)
    assert len(examples("QuestionGeneration")) == len(rows)


def test_captions_are_translated_and_the_originals_kept(label, source, examples, capsys):
    rows = source(
        {"image": "a.png", "caption": "The house is red."},
        {"image": "b.png", "caption": "Huset er rødt.", "lang": "no"},
        {"image": "c.png", "caption": "word " * 500},
        {"image": "a.png", "caption": "A dog."},
    )
    label("translate", rows, "--to", "de,fr", *T5)
    made = {example.prompt: example.references for example in examples("MultilingualCaptioning")}
    assert made["Generate caption in en"] == ["The house is red.", "A dog."]
    assert made["Generate caption in de"] == ["Das Haus ist rot.", "Ein Hund."]
    assert "maison" in made["Generate caption in fr"][0]
    said = capsys.readouterr().err
    assert "does not translate from no to de" in said and "over 400 tokens" in said
    with pytest.raises(PalixError, match="does not translate from en to zh"):
        label("translate", rows, "--to", "zh", *T5, out="zh.jsonl")


def test_languages_that_a_row_has_already_are_kept(label, source):
    row = {"image": "a.png", "caption": "A dog.", "caption_es": "Un perro.", "translations": {"de": ["Hund"]}}
    [written] = label("translate", source(row), "--to", "de", *T5)
    assert written["translations"] == {"es": ["Un perro."], "de": ["Hund", "Ein Hund."]}


def test_translated_questions_keep_their_answers_and_both_models_names(label, source, examples):
    row = {"image": "a.png", "question": "Where is the dog?", "answer": "007", "labelled_by": ["asker"]}
    rows = label("translate", source(row), "--to", "de", "--text", "question", *T5)
    assert rows[1]["labelled_by"] == ["asker", "google-t5/t5-small"]
    assert [(each.prompt, each.references) for each in examples("VQA")] == [
        ("Answer in en: Where is the dog?", ["007"]),
        ("Answer in de: Wo ist der Hund?", ["007"]),
    ]


@pytest.fixture
def pieces(tmp_path):
    """The files of a tiny vocabulary."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([DOGS, MAN]),
        model_prefix=tmp_path / "pieces",
        model_type="char",
        minloglevel=2,
    )
    letters = ["<s>", "<pad>", "</s>", "<unk>", "▁", *sorted(set(DOGS + MAN))]
    (tmp_path / "vocab.json").write_text(json.dumps({letter: at for at, letter in enumerate(letters)}))
    return str(tmp_path / "vocab.json"), str(tmp_path / "pieces.model")


def test_m2m100_is_told_both_languages(pieces, tmp_path):
    tokenizer = transformers.M2M100Tokenizer(*pieces)
    sizes = {
        "d_model": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 8,
        "decoder_ffn_dim": 8,
    }
    config = transformers.M2M100Config(vocab_size=200, **sizes)
    for part in (tokenizer, transformers.M2M100ForConditionalGeneration(config)):
        part.save_pretrained(tmp_path / "m2m")
    writer = Writer(str(tmp_path / "m2m"), torch.device("cpu"))
    read = []
    for embedding in (writer.model.get_encoder().embed_tokens, writer.model.get_decoder().embed_tokens):
        embedding.register_forward_pre_hook(lambda _, ids: read.append(int(ids[0][0, 0])))

    translator = Translator(writer, {"fil": "tl"})
    translator(["A man"], "fr", "fil", beams=1)
    assert read[:3] == [tokenizer.get_lang_id("fr"), tokenizer.eos_token_id, tokenizer.get_lang_id("tl")]
    assert translator.request("en", "quz") is None


def test_a_model_for_one_pair_is_not_asked_for_another(pieces):
    vocabulary, model = pieces
    tokenizer = transformers.MarianTokenizer(model, model, vocabulary, source_lang="en", target_lang="de")
    translator = Translator(SimpleNamespace(tokenizer=tokenizer), {})
    asked = [translator.request(*pair) for pair in (("en", "de"), ("en", "fr"), ("fr", "de"))]
    assert asked == [Request(), None, None]
