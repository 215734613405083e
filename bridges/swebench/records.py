"""SWE-bench's records, and recipes for running them without the official images."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from pydantic import BaseModel, Field, Json, ValidationError

from envrig import EnvrigError
from envrig.utils.errors import explain
from envrig.utils.textfiles import read_json, read_json_lines

RECIPES = "local_runs.json"
_Requirement = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.\[\],-]*==[\w.!+-]+$")]


class Instance(BaseModel, frozen=True, coerce_numbers_to_str=True):
    """Only records of the new form have the last four fields."""

    instance_id: str
    repo: str
    base_commit: str
    version: str
    problem_statement: str
    patch: str
    test_patch: str
    FAIL_TO_PASS: list[str] | Json[list[str]]
    PASS_TO_PASS: list[str] | Json[list[str]]
    image: str | None = None
    eval_script: str | None = None
    log_parser: str | None = None
    eval_type: str | None = None

    @property
    def official_image(self) -> str:
        return self.image or f"swebench/sweb.eval.x86_64.{self.instance_id.lower().replace('__', '_1776_')}:latest"


class Recipe(BaseModel, frozen=True):
    instance_id: str
    sdist: _Requirement
    sdist_sha256: str = Field(pattern="^[0-9a-f]{64}$")
    python: str = Field(pattern=r"^3\.\d+$")
    requirements: list[_Requirement] = []
    pythonpath: str = Field(".", pattern=r"^[\w./-]+$")
    test_command: str
    log_parser: str
    eval_type: str = "pass_and_fail"


def read_instances(source: str) -> dict[str, Instance]:
    """From a file, a folder of files, or a dataset of the hub. A folder may hold one record in both formats."""
    path = Path(source).expanduser()
    if not (path.exists() or path.is_absolute() or path.suffix in (".jsonl", ".parquet")):
        found = _checked(_from_hub(source), source)
    elif path.is_dir():
        files = [*sorted(path.rglob("*.parquet")), *sorted(path.rglob("*.jsonl"))]
        found = [instance for file in files for instance in _from_file(file)]
    else:
        found = _from_file(path)
    if not found:
        raise EnvrigError(f"{source} holds no SWE-bench record. Name a JSONL or Parquet file, or a folder with one.")
    instances: dict[str, Instance] = {}
    for instance in found:
        if instances.setdefault(instance.instance_id, instance) != instance:
            raise EnvrigError(f"{source} has two different records for {instance.instance_id}. Keep one.")
    return instances


def read_recipes(data: str) -> dict[str, Recipe]:
    path = Path(data).expanduser()
    file = (path if path.is_dir() else path.parent) / RECIPES
    if not (data and file.is_file()):
        raise EnvrigError(f"env.base_image asks for local images, which need recipes in {RECIPES} under env.data.")
    return {recipe.instance_id: recipe for recipe in read_json(file, list[Recipe])}


def _from_file(file: Path) -> list[Instance]:
    if file.suffix != ".parquet":
        return list(read_json_lines(file, Instance))
    try:
        return _checked(pl.read_parquet(file, glob=False).to_dicts(), str(file))
    except (pl.exceptions.PolarsError, OSError) as error:
        raise EnvrigError(f"cannot read {file} as Parquet: {error}") from error


@cache
def _from_hub(name: str) -> list[dict[str, Any]]:
    import datasets

    try:
        return list(datasets.load_dataset(name, split="test"))
    except (OSError, ValueError) as error:
        raise EnvrigError(f"cannot load the dataset '{name}': {error}. To use a file, set env.data.") from error


def _checked(rows: list[dict[str, Any]], source: str) -> list[Instance]:
    try:
        return [Instance.model_validate(row) for row in rows]
    except ValidationError as error:
        raise EnvrigError(f"{source} holds no SWE-bench records: {explain(error):.600}") from error
