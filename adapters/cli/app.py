"""Gathers the commands, and turns errors into messages."""

import sys
from importlib import import_module
from io import TextIOWrapper

import typer

from steadybeam.core.errors import SteadybeamError

app = typer.Typer(
    help="Robust, automated proton planning. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"default_map": {"help": False}},  # spares Typer a slow import
)
GROUPS = {"machine": "machine", "output_factor": "of", "plugins": "plugins"}  # the word before a module's commands
for module in ("planning", "review", "inspect", "gamma", "training", "batch", "hosts", *GROUPS):
    app.add_typer(import_module(f"{__package__}.{module}").app, name=GROUPS.get(module))


def run() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end the run
    try:
        app()
    except (SteadybeamError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Error: Out of memory. Use a larger grid_mm, or fewer scenarios. Nothing was saved.", file=sys.stderr)
        sys.exit(2)
    except SystemExit as stop:
        if stop.code == 130:
            print("Interrupted. Nothing unfinished was saved.", file=sys.stderr)
        raise
