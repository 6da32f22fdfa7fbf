import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from palix import preview
from palix.errors import PalixError
from palix.previewing import checks
from tests.browser import open_page

HOSTILE = "<script>document.title='owned'</script><img src=x onerror=alert(1)> &amp; {{ 7 * 7 }}"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (30, 20), "red").save("red.png")


def recipe_for(rows, kind="Captioning", **options):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    task = {"_target_": f"palix.datamodules.{kind}", "source": "rows.jsonl", **options}
    Path("mine.yaml").write_text(json.dumps({"model": "tiny", "data": {"train": {"mine": task}}}))
    return "mine.yaml"


def table_rows(text, task):
    return [line.split()[1:] for line in text.splitlines() if line.split()[:1] == [task]]


def test_the_tables_count_rows_bad_files_lengths_cuts_and_epochs(capsys):
    Path("empty.jpg").touch()
    rows = [{"image": "empty.jpg", "caption": "red"}, {"image": "missing.jpg", "caption": "red"}]
    for number, words in enumerate([2] * 6 + [30] * 2):
        Image.new("RGB", (9, 9)).save(f"{number}.png")
        rows.append({"image": f"{number}.png", "caption": " ".join(["red"] * words)})
    sizes = ["trainer.max_steps=5", "data.global_batch_size=6", "data.max_target_tokens=12"]
    preview.main([recipe_for(rows, prompt="red red red"), *sizes, "data.max_bad_share=0.1"])
    shown = capsys.readouterr().err
    assert table_rows(shown, "mine")[-2:] == [
        ["10", "100.0%", "3.00", "10", "2"],
        ["1", "4", "3/12", "25.0%"],
    ]
    assert re.search(r"line 1: .*empty.jpg is empty", shown)
    assert re.search(r"line 2: .*missing.jpg does not exist", shown)
    assert "A run would stop" in shown
    assert "sample" not in shown


def test_a_large_task_is_sampled_unless_all_rows_are_asked_for(capsys, monkeypatch):
    monkeypatch.setattr(checks, "MOST_ROWS", 40)
    rows = [
        {"image": "red.png" if n != 77 else "gone.png", "question": "a", "answer": "b"} for n in range(300)
    ]
    preview.main([recipe_for(rows, "VQA")])
    assert "random sample" in capsys.readouterr().err
    preview.main(["mine.yaml", "--check", "all"])
    shown = capsys.readouterr().err
    assert table_rows(shown, "mine")[-2][-2:] == ["300", "1"]
    assert "line 78" in shown


def test_a_browser_shows_a_script_as_text_and_fetches_nothing():
    rows = [{"id": HOSTILE, "image": "red.png", "caption": HOSTILE}, {"image": "<b>gone.png", "caption": "a"}]
    preview.main([recipe_for(rows), "--html", "page.html"])
    page = open_page("page.html")
    assert page.text.count(HOSTILE) == 2
    assert "<b>gone.png does not exist" in page.text
    assert not page.all("script") + page.all("b") + page.all("link")
    assert [image["src"][:11] for image in page.all("img")] == ["data:image/"]


def test_boxes_from_the_tokens_lie_on_the_augmented_pixels():
    image = Image.new("RGB", (200, 100), "black")
    image.paste("white", (20, 10, 80, 60))
    image.save("thing.png")
    rows = [{"image": "thing.png", "boxes": [{"label": "square", "box": [20, 10, 80, 60]}]}] * 8
    options = {"augment": {"flip": True, "zoom": [0.6, 1]}, "noise": 0, "drop_labels": 0}
    preview.main([recipe_for(rows, "Detection", **options), "--html", "page.html"])
    cards = re.findall(
        r'base64,([^"]+)".*?inset: ([^"]+)"><span>square', Path("page.html").read_text(), re.DOTALL
    )
    assert len({inset for _, inset in cards}) == 8
    for pixels, inset in cards:
        white = Image.open(io.BytesIO(base64.b64decode(pixels))).convert("L").point(lambda level: level > 190)
        top, right, bottom, left = (float(gap[:-1]) / 100 for gap in inset.split())
        assert np.array(white.getbbox()) / white.width == pytest.approx(
            (left, top, 1 - right, 1 - bottom), abs=0.03
        )


def test_the_page_has_every_objective_with_its_frames_and_shots():
    preview.main(["stage1.yaml", "data.eval=null", "--html", "page.html", "--examples", "1", "--check", "2"])
    sections = dict(
        re.findall(r'<h2 id="task-\d+">(\w+)(.*?)</article>', Path("page.html").read_text(), re.DOTALL)
    )
    images = {name: section.count("<img ") for name, section in sections.items()}
    several = {"span_corruption": 0, "episodic_captioning": 5, "episodic_vqa": 4, "video_split_captioning": 4}
    assert len(images) == 13
    assert images == dict.fromkeys(images, 1) | several
    assert sections["episodic_vqa"].count('class="shot"') == 3


def test_the_page_replaces_only_an_earlier_preview():
    arguments = [recipe_for([{"image": "red.png", "caption": "red"}]), "--html"]
    for _ in range(2):
        preview.main([*arguments, "pages/page.html"])
    Path("index.html").write_text("<p>Mine")
    for name in ("index.html", "pages", "index.html/page.html"):
        with pytest.raises(PalixError, match="Choose another"):
            preview.main([*arguments, name])
    assert Path("index.html").read_text() == "<p>Mine"
