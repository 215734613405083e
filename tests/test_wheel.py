import shutil
import sys
import zipfile

import pytest
from experiments import ROOT, call

FOLDERS = {"envrig": "envrig", "bridges": "envrig/bridges", "stages": "envrig/stages", "flows": "envrig/flows"}


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_data_file(tmp_path):
    expected = set()
    for folder, installed in FOLDERS.items():
        copy = shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"{installed}/{path.relative_to(copy).as_posix()}" for path in copy.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    call(tmp_path, sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ".")
    [wheel] = (tmp_path / "dist").iterdir()
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == expected
