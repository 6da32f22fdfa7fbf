import importlib
import json
import re
import shlex
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[2]


def test_the_first_notebook_learns_to_look(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = json.loads((ROOT / "notebooks/first_model.ipynb").read_bytes())["cells"]
    scope = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            assert not cell["outputs"]
            exec("".join(cell["source"]), scope)
    assert scope["score"] > scope["control"] + 10


def test_the_manuals_python_example_trains_and_evaluates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text("utf-8"), re.DOTALL)[1], {})
    assert len(Path("predictions/questions.jsonl").read_text().splitlines()) == 64


def test_links_in_the_manual_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"


def test_the_readmes_commands_run_on_a_spreadsheet(tmp_path, monkeypatch, capsys):
    section = (ROOT / "README.md").read_text("utf-8").partition("## Your own data")[2]
    recipe, commands = (
        re.search(rf"```{kind}\n(.*?)```", section, re.DOTALL)[1] for kind in ("yaml", "bash")
    )
    monkeypatch.chdir(tmp_path)
    Path("shop.yaml").write_text(recipe + "model: tiny\ntrainer: {max_steps: 40}\n")
    for name, width in (("train", 50), ("test", 60)):
        Path(f"{name}.csv").write_text(f"photo,text\n{name}_red.png,red\n{name}_blue.png,blue\n")
        for colour in ("red", "blue"):
            Image.new("RGB", (width, 50), colour).save(f"{name}_{colour}.png")
    Image.new("RGB", (70, 50), "blue").save("new_photo.jpg")

    for line in commands.splitlines():
        _, command, *arguments = shlex.split(line, comments=True)
        importlib.import_module(f"palix.{command}").main(arguments)
    assert capsys.readouterr().out == "new_photo.jpg\tblue\n"
    scores = json.loads(Path("runs/shop/evaluations/shop/scores.json").read_bytes())
    assert scores["tasks"]["demo"]["scores"]["exact_match"] == 100
