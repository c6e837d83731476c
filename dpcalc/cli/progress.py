"""Progress, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dpcalc.cli.output import stderr_is_terminal, to_stderr


@contextmanager
def progress_bar(things: str) -> Iterator[Callable[[int, int], None]]:
    """A function of how many `things` are done and how many there are. A log gets lines, not a bar."""
    if not stderr_is_terminal():
        yield lambda done, total: to_stderr(f"{things}: {done}/{total}")
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn(things),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task(things, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
