import importlib
import re
import shlex
import shutil
import socket
from pathlib import Path

import pytest
from PIL import Image

from palix import recipe
from palix.evaluating import evaluate
from tests.commands import manual
from tests.commands.manual import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def reader(tmp_path, monkeypatch):
    def refuse(host, *_, **__):
        raise AssertionError(f"The manual's test would reach {host}. Add its line to NEEDS_MORE.")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(recipe, "compose", manual.shrunk(recipe.compose))
    manual.furnish(tmp_path)
    return manual.Reader(monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_recipes_and_code_work(page, reader):
    text = page.read_text("utf-8")
    code = "".join(block[3] for block in manual.BLOCK.finditer(text))
    if re.search(r"(?<!run_dir: )runs/shop", code) and "palix fit shop.yaml" not in code:
        reader.command("palix fit shop.yaml", run=True)
        shutil.copy("answers.jsonl", "runs/shop/predictions/products.jsonl")
    reader.follow(text)
    print("Checked, but not run:", *reader.parsed, sep="\n")


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("bash", "palix predict runs/nowhere photo.jpg"),
        ("bash", "srun palix fit stage1.yaml --ablation a"),
        ("bash", "palix fit benchmarks/chartqa.yaml data_dir=DATA trainer.steps=1"),
        ("bash", "python benchmarks/nothing.py"),
        ("bash", "pip install 'palix[nothing]'"),
        ("yaml", "source: {_target_: palix.data.sources.Flickr8k, directory: data}"),
        ("python", "from palix import nothing"),
        ("", "palix fit"),
    ],
)
def test_a_mistake_in_a_page_would_show(reader, kind, code):
    with pytest.raises(AssertionError, match="Line 1"):
        reader.follow(f"```{kind}\n{code}\n```\n")


def test_links_in_the_manual_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"


def test_the_readmes_commands_run_on_a_spreadsheet(tmp_path, monkeypatch, capsys):
    section = (ROOT / "README.md").read_text("utf-8").partition("## Your own data")[2]
    shop, commands = (re.search(rf"```{kind}\n(.*?)```", section, re.DOTALL)[1] for kind in ("yaml", "bash"))
    monkeypatch.chdir(tmp_path)
    Path("shop.yaml").write_text(shop + "model: tiny\ntrainer: {max_steps: 40}\n")
    Path("photos").mkdir()
    colours = dict(enumerate(["red", "blue"] * 30))
    Path("products.csv").write_text(
        "Photo;Text\n" + "".join(f"{n}.png;{name}\n" for n, name in colours.items())
    )
    for number, colour in colours.items():
        Image.new("RGB", (50 + number, 50), colour).save(f"photos/{number}.png")
    Image.new("RGB", (70, 50), "blue").save("new_photo.jpg")

    for line in commands.splitlines():
        _, command, *arguments = shlex.split(line, comments=True)
        importlib.import_module(f"palix.{command}").main(arguments)
    assert capsys.readouterr().out == "new_photo.jpg\tblue\n"
    scores = evaluate("shop-model", "shop.yaml")
    assert scores["tasks"]["products"]["scores"]["exact_match"] == 100
