"""Options and terminal output that the commands share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steadybeam.core.errors import require

if TYPE_CHECKING:
    from steadybeam.core.contracts.protocols import Progress

CaseDir = Annotated[Path, typer.Argument(help="A folder with a CT and its RT Structure Set.")]
Out = Annotated[Path, typer.Option(help="A new or empty folder for the results.")]
MachineOption = Annotated[
    str | None, typer.Option(help="An MCsquare BDL file, a steadybeam machine file, or 'generic'.")
]
CalibrationOption = Annotated[str | None, typer.Option(help="A CSV file with columns hu and spr, or 'generic'.")]
Preset = Annotated[str | None, typer.Option(help="prostate (the default), paper, prostate-goals or goals.")]
Rois = Annotated[list[str] | None, typer.Option("--roi", metavar="ROLE=NAME", help="Repeat a role to unite ROIs.")]
Gray = Annotated[float | None, typer.Option("--prescription", metavar="GY", help="Gy(RBE) for the course.")]
Fractions = Annotated[int | None, typer.Option(help="Goes with --prescription.")]
Threads = Annotated[int | None, typer.Option(help="By default all cores.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Of a running dask scheduler.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Patients at once. With 1, no cluster is started.")]
ConfigFile = Annotated[
    list[Path] | None, typer.Option("--config", metavar="FILE", help="Settings in TOML. May be repeated.")
]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Changes one setting.")]


def settings(
    config: list[Path] | None, assignments: list[str] | None, rois: list[str] | None = None, **flags: Any
) -> dict[str, Any]:
    """The config files, then the flags that were given, then `--set`. A flag that is a dict is a table of settings."""
    from steadybeam.core.contracts.config import merge, parse_assignment

    def given(values: dict[str, Any]) -> dict[str, Any]:
        values = {key: given(value) if isinstance(value, dict) else value for key, value in values.items()}
        return {key: value for key, value in values.items() if value not in (None, {})}

    roles: dict[str, list[str]] = {}
    for pair in rois or []:
        role, equals, name = pair.partition("=")
        require(equals, f"--roi takes ROLE=NAME, such as ctv=Prostate, not '{pair}'.")
        roles.setdefault(role.strip().lower(), []).append(name)
    merged: dict[str, Any] = {}
    for layer in (
        *map(_read_config, config or []),
        given({**flags, "rois": roles}),
        *map(parse_assignment, assignments or []),
    ):
        merged = merge(merged, layer)
    return merged


def _read_config(path: Path) -> dict[str, Any]:
    from steadybeam.adapters.files.text import read_text
    from steadybeam.core.contracts.config import parse_toml

    require(not path.is_dir(), f"--config takes a TOML file, and was given nothing or the folder '{path}'.")
    found = parse_toml(read_text(path), f"'{path}'")
    require(found, f"The config '{path}' is empty: it holds no settings. Fill it in, or leave out --config.")
    return found


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each step on a terminal; elsewhere, a line as each step starts. Both go to standard error."""
    from rich.console import Console
    from rich.progress import Progress as Bars
    from rich.progress import TaskID

    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    with Bars(console=console, transient=True, disable=not console.is_terminal) as bars:

        def show(step: str, done: int, total: int) -> None:
            if step not in tasks:
                tasks[step] = bars.add_task(step)
                if not console.is_terminal:
                    typer.echo(f"{step}...", err=True)
            bars.update(tasks[step], completed=done, total=total)

        yield show


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Cells stay text: an ROI named `[red]` is not markup."""
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in header), title=title, box=SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    console.print(table) if console.is_terminal else Console(width=160).print(table)
