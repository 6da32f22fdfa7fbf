import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
INSTALLED_AS = {
    "palix": "palix",
    **{name: f"palix/{name}" for name in ("callbacks", "datamodules", "recipes")},
}


def test_the_wheel_holds_every_module_and_data_file_and_nothing_else(tmp_path):
    for name in INSTALLED_AS:
        shutil.copytree(
            ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    expected = {
        f"{place}/{file.relative_to(tmp_path / name).as_posix()}"
        for name, place in INSTALLED_AS.items()
        for file in (tmp_path / name).rglob("*")
        if file.is_file()
    }
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        names = wheel.namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)
