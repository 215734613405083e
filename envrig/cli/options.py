"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None, typer.Option("-S", "--set-param", metavar="KEY=VALUE", help="A param, for this command alone.")
]
Settings = Annotated[
    list[str] | None, typer.Option("-S", "--set-param", metavar="KEY=VALUE", help="Write this to params.yaml first.")
]
Bank = Annotated[
    Path | None, typer.Argument(metavar="[DIR]", help="A folder of Agent Skills. Default: the latest reshaped bank.")
]
Pool = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[WRAPPER.json]...", help="Default: each training task, in its accepted wrappers."),
]
Store = Annotated[Path, typer.Option(metavar="FILE", help="The store to read.")]
CurrentStore = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Default: data/envrig.duckdb, or what an unfinished run has so far.")
]
Folder = Annotated[Path, typer.Argument(metavar="DIR")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask before a first run on a hosted model.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
