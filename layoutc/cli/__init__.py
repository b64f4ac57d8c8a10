"""The command line. A command imports the compiler only when it runs, to keep the rest quick."""

import signal
import sys
import warnings
from typing import Annotated

import typer

from layoutc import __version__
from layoutc.cli.bench import bench
from layoutc.cli.compile import compile
from layoutc.cli.explain import explain
from layoutc.cli.run import run
from layoutc.cli.train import train
from layoutc.cli.verify import verify
from layoutc.errors import LayoutcError, UsageError

app = typer.Typer(
    help="Compile neural networks to fast, self-contained shared libraries.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (compile, run, verify, explain, bench, train):
    app.command()(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"layoutc {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, help="Show the version and exit."),
    ] = False,
) -> None:
    """The options that come before a command."""


def main() -> None:
    # Ending by exception lets a compile remove its temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="layoutc")
    except LayoutcError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        sys.exit("error: out of memory. Try a smaller batch or input shape.")
