"""`stallhorn test`"""

from pathlib import Path
from typing import Annotated

import typer

from stallhorn.cli.options import AsJson


def register(app: typer.Typer) -> None:
    app.command("test")(run_cases)


def run_cases(
    files: Annotated[list[Path], typer.Argument(help="YAML files of cases.")],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The rules to test, in place of each file's `rules`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the rules against cases: events in, notifications expected."""
    from stallhorn.cli.rule_testing import run_files

    if not run_files(files, config, as_json=as_json):
        raise typer.Exit(1)
