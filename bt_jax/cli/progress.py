"""Progress on standard error: bars on a terminal, and plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from rich import progress as bars
from rich.console import Console

_LOG_EVERY = 10.0  # seconds between the lines of one task


class Display:
    """A `Progress` for a `with` block."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        )
        self._tasks: dict[str, bars.TaskID] = {}
        self._logged: dict[str, float] = {}

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bars.start()
        return self

    def __exit__(self, *error: Any) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def __call__(self, task: str, done: int, total: int) -> None:
        """Show that `done` of `total` items are finished. A total of 0 is unknown."""
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(task, total=None)
        self._bars.update(self._tasks[task], completed=done, total=total or None)
        due = time.monotonic() > self._logged.get(task, -_LOG_EVERY) + _LOG_EVERY
        if due and not self._console.is_terminal:
            self._console.print(f"{task}: {done}/{total}" if total else f"{task} ...")
            self._logged[task] = time.monotonic()

    @contextmanager
    def doing(self, task: str) -> Iterator[None]:
        """Show work that has no items to count."""
        self(task, 0, 0)
        yield
        self._bars.update(self._tasks[task], completed=1, total=1)
