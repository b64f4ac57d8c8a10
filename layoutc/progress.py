"""Showing progress on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bar(
    first: str = "Reading the model", is_shown: bool = True
) -> Iterator[Callable[[str, int, int], None]]:
    """A bar for the current stage, on a terminal only: logs get just the result."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description:<18}"), BarColumn(), TaskProgressColumn()
    bar = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not (is_shown and console.is_terminal),
    )
    with bar:
        task = bar.add_task(first, total=None)

        def report(stage: str, done: int, total: int) -> None:
            # A full bar would stop the clock, and the next stage is yet to come.
            is_new = not done
            bar.update(task, description=stage, completed=done, total=total + 1, refresh=is_new)

        yield report
