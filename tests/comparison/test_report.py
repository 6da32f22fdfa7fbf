import base64
import csv
import io
from pathlib import Path

import pytest
from PIL import Image

from palix.compare import main
from palix.errors import PalixError
from palix.records import Box, Prediction
from tests.browser import open_page

MARKUP = '</dd></title><script>document.title="ran"</script><img src=x onerror=alert(1)>[red]{{7*7}}'
COLOURS = {"red": (255, 0, 0), "green": (0, 128, 0), "blue": (0, 0, 255)}


def colour_of(uri):
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).getpixel((5, 5))


@pytest.fixture
def runs(write_run):
    """Two runs about three photos: the second loses red, gains green, and has blue right as well."""
    for name in COLOURS:
        Image.new("RGB", (30, 20), name).save(f"{name}.png")
    with Path("rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("image", "question", "answer"), *((f"{c}.png", MARKUP, c) for c in COLOURS)]
        )

    def write(target="palix.datamodules.VQA"):
        data = {"eval": {"t": {"_target_": target, "source": "rows.csv"}}}
        return [
            write_run(
                name,
                [Prediction(f"{c}.png", MARKUP if c == wrong else c, (c,)) for c in COLOURS],
                logged={"exact_match/kind=\x1b[2J;=1+1": 1},
                data=data,
                data_dir=setting,
            )
            for name, wrong, setting in (("a", "green", MARKUP), ("=cmd()<b>[red]", "red", "\x1b[2J"))
        ]

    return write


def test_in_a_browser_the_report_shows_the_right_pictures_and_text_stays_text(runs):
    main([*runs(), "--all", "--html", "report.html"])
    page = open_page("report.html")
    assert [colour_of(image["href"]) for image in page.all("image")] == [
        pytest.approx(COLOURS[name], abs=3) for name in ("red", "green")
    ]
    assert len(page.all("polyline")) == 2
    assert page.text.count(MARKUP) == 5  # The key's value, two prompts and two answers.
    assert "=cmd()<b>[red]" in page.text
    assert not page.all("script")
    assert not page.all("img")


def test_text_stays_text_in_the_terminal_and_in_spreadsheets(runs, capsys):
    main([*runs(), "--all", "--csv"])
    printed = capsys.readouterr()
    assert "\x1b" not in printed.err
    assert "=cmd()<b>[red] (1 seed) against" in printed.err
    assert next(csv.DictReader(io.StringIO(printed.out)))["arm"] == "'=cmd()<b>[red]"
    for text in (printed.out, Path("a/metrics.csv").read_text()):
        assert "\x1b" not in text
        for delimiter in ",;":
            cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
            assert not [cell for cell in cells if cell.startswith("=")]


def test_a_runs_own_code_runs_only_if_trusted(runs, capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("their_task.py").write_text("from palix.datamodules import VQA\nopen('ran', 'w').close()\n")
    arguments = [*runs("their_task.VQA"), "--html", "report.html"]
    main(arguments)
    assert "add --trust-recipe" in capsys.readouterr().err
    assert not Path("ran").exists()
    main([*arguments, "--trust-recipe"])
    assert Path("report.html").read_text().count("<image") == 2


def test_a_runs_recipe_reads_the_environment_only_if_trusted(runs, monkeypatch):
    monkeypatch.setenv("ROWS", "rows.csv")
    arguments, saved = [*runs(), "--html", "report.html"], Path("a/recipe.yaml")
    saved.write_text(saved.read_text().replace("rows.csv", "${oc.env:ROWS}"))
    for trust, pictures in (([], 0), (["--trust-recipe"], 2)):
        main([*arguments, *trust])
        assert Path("report.html").read_text().count("<image") == pictures


def test_an_example_that_has_changed_gets_no_picture(runs, capsys):
    arguments = [*runs(), "--html", "report.html"]
    Path("rows.csv").write_text("image,question,answer\nred.png,?,pink\ngreen.png,?,green\n")
    main(arguments)
    assert Path("report.html").read_text().count("<image") == 1
    Path("rows.csv").unlink()
    main(arguments)
    assert "the report has no pictures" in capsys.readouterr().err


def test_only_a_report_is_replaced(runs):
    with pytest.raises(PalixError, match="not an earlier report"):
        main([*runs(), "--html", "rows.csv"])
    assert Path("rows.csv").read_text().startswith("image,")


def test_images_with_boxes_are_ranked_by_their_f1(write_run):
    cat, far = Box("cat", (0, 0, 10, 10)), Box("cat", (50, 50, 60, 60), 0.5)

    def run(name, *found):
        return write_run(name, [Prediction(str(n), "", (), b, (cat,)) for n, b in enumerate(found)], "map")

    main([run("a", (cat,), (cat,), ()), run("b", (cat, far), (cat,), (cat,)), "--html", "report.html"])
    html = Path("report.html").read_text("utf-8")
    assert html.count("<article") == 2
    assert html.index("100 → 67") < html.index("0 → 100")
