"""Gathers the commands, and turns bad input into one line."""

from __future__ import annotations

import atexit
import gc
import importlib
import pkgutil
import sys

import typer

from crossview_ros.cli import commands
from crossview_ros.errors import CrossviewError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def crossview() -> None:
    """Localize a ground robot by matching its camera against aerial imagery."""


for module in pkgutil.iter_modules(commands.__path__):
    app.command()(getattr(importlib.import_module(f"{commands.__name__}.{module.name}"), module.name))


def main() -> None:
    # Importing torch makes millions of objects, which the collector would walk again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (CrossviewError, OSError) as error:
        sys.exit(f"crossview: {error}")
