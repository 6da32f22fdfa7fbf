"""Runs each notebook in a Jupyter kernel, with fewer steps, and checks what it claims."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"

CASES = {
    "first_model": (
        "STEPS = 200",
        ["score > control + 10", "again == answers", "answers._repr_html_().count('<img') == 8"],
    ),
    "inside_the_mixture": (
        "",
        [
            "len(examples) == 13 and all(task in page for task in examples)",
            "all(abs(examples[t] / examples.total() - mixture.shares[t]) < 0.005 for t in examples)",
            "taught['screenshot_parsing'] / taught.total() > 3 * mixture.shares['screenshot_parsing']",
            "together == alone and len(alone) == 32",
            "whole == without and len(set(whole)) == 5",
        ],
    ),
    "your_own_objective": (
        "SEEDS = 2",
        ["len(effect.values) == 2", "effect.difference < -4", "effect.over_examples[1] < 0"],
    ),
    "shots_boxes_video": (
        "SHOT_STEPS, BOX_STEPS, VIDEO_STEPS = 200, 280, 350",
        [
            "own_shots > 0.5 and other_shots < 0.25",
            "named.weights[0].sum() > named.weights[1].sum()",
            "recall > 0.3",
            "turned > 0.3",  # Blind to the order, it would give one answer both ways, and score 0.
        ],
    ),
}
"""For each notebook: what to add to its cell tagged `parameters`, and what must hold at the end."""


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.ipynb")), ids=lambda file: file.stem)
def test_a_notebook_is_stored_without_output_and_has_a_test(file):
    cells = json.loads(file.read_bytes())["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    assert file.stem in CASES


@pytest.mark.parametrize("name", CASES)
def test_a_notebook_runs_and_its_claims_hold(name, tmp_path, monkeypatch):
    nbclient, nbformat, _ = map(pytest.importorskip, ("nbclient", "nbformat", "ipykernel"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    parameters, claims = CASES[name]
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source += f"\n{parameters}"
    notebook.cells += [nbformat.v4.new_code_cell(f"assert {claim}") for claim in claims]

    nbclient.execute(notebook, cwd=str(tmp_path), timeout=900)

    # A result that fails to draw itself gives an error output, but does not fail its cell.
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if output.output_type == "error"]
