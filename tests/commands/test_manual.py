import json
import re
from pathlib import Path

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
