"""Gathers the commands, and turns bad input into one line."""

from __future__ import annotations

import atexit
import gc
import importlib
import sys

import typer

from crossview_ros.errors import CrossviewError

_USING = ("demo", "doctor", "replay", "locate", "prefetch", "bench")
_TRAINING = ("simulate", "train", "evaluate", "adapt", "fit_lock", "export")
_TRAINING_EXTRA = {"onnx", "onnxscript", "tensorboard", "transformers"}

app = typer.Typer(
    help="Localize a ground robot by matching its camera against aerial imagery.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in (*_USING, *_TRAINING):
    app.command()(getattr(importlib.import_module(f"crossview_ros.cli.commands.{name}"), name))


def main() -> None:
    # Importing torch makes millions of objects, which the collector would walk again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (CrossviewError, OSError) as error:
        sys.exit(f"crossview: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_EXTRA:
            raise
        sys.exit(f"crossview: this needs {error.name}; run pip install '.[train]' in the clone")
