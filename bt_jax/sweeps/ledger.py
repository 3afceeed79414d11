"""What a sweep has found so far, and the file from which it goes on after an interruption."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bt_jax.core.errors import InputError
from bt_jax.core.model import Progress
from bt_jax.io.files import remove_drafts
from bt_jax.io.results import NO_FLOW, PENDING, Curves, load_media_curves, save_curves

_BATCH = 64  # curves at a time from a reduced model
_SAVE_EVERY = 2.0  # seconds
_REST = 10  # a large file waits this many times as long as it took to save


class _OtherFile(InputError):
    """A file from which this sweep cannot go on."""


class Ledger:
    """The curves of each medium by name, kept beside `path` until they are complete."""

    def __init__(
        self, blanks: dict[str, Curves], path: str | Path | None, progress: Progress
    ) -> None:
        self.entries, self._progress = blanks, progress
        self._path = Path(path) if path else None
        self._partial = Path(f"{path}.partial") if path else None
        self._due = 0.0

    @property
    def unfinished(self) -> list[str]:
        """The media with pending curves."""
        return [name for name, entry in self.entries.items() if (entry.status == PENDING).any()]

    def resume(self, plan_of: Callable[[str], Curves], overwrite: bool) -> None:
        """Take over what an earlier run of this sweep stored. Another sweep's file is an error.

        With `overwrite`, only an interrupted run of this same sweep is kept.
        """
        if self._path and self._partial and overwrite:
            with suppress(_OtherFile):
                self._take_over(self._partial, plan_of)
        elif found := [path for path in (self._path, self._partial) if path and path.exists()]:
            self._take_over(found[0], plan_of)
            if found[0] == self._path and not self.unfinished:
                self._path = self._partial = None  # there is nothing to write

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Save however the block ends, and under the final name if it ends well."""
        self._save()  # an unwritable place fails before the work, not after it
        try:
            yield
        finally:
            self._save()
        if self._path and self._partial:
            self._partial.replace(self._path)
            remove_drafts(self._partial)

    def begin(self, name: str, plan: Curves) -> list[np.ndarray]:
        """Note what is known of a medium's model, and return its pending samples in batches."""
        entry = self.entries[name]
        status = np.where(entry.status == PENDING, plan.status, entry.status)
        self.entries[name] = replace(plan, curves=entry.curves, status=status)
        self._report()
        rows, size = np.flatnonzero(status == PENDING), 1 if plan.reduced_error is None else _BATCH
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def record(self, name: str, rows: np.ndarray, curves: np.ndarray, status: np.ndarray) -> None:
        """Enter solved samples."""
        entry = self.entries[name]
        entry.curves[rows] = curves  # first, so that no interruption leaves a status without one
        entry.status[rows] = status
        if time.monotonic() >= self._due:
            self._save()
        self._report()

    def _report(self) -> None:
        status = np.concatenate([entry.status for entry in self.entries.values()])
        self._progress("Simulating curves", int((status != PENDING).sum()), len(status))

    def _save(self) -> None:
        if self._partial:
            start = time.monotonic()
            save_curves(self.entries, self._partial)
            self._due = start + max(_SAVE_EVERY, _REST * (time.monotonic() - start))

    def _take_over(self, path: Path, plan_of: Callable[[str], Curves]) -> None:
        try:
            earlier = load_media_curves(path)
        except InputError as error:
            raise _OtherFile(str(error)) from error
        started = [name for name, entry in earlier.items() if _started(entry)]
        if not started and path == self._partial:
            return
        if list(earlier) != list(self.entries):
            raise _another(path, "media")
        for name, blank in self.entries.items():
            _require_same(path, blank, earlier[name], "ranges", "times", "points")
            if not blank.identity.items() <= earlier[name].identity.items():
                raise _another(path, f"medium {name!r}")
        # All models are made the same way, so one vouches for the settings of all.
        for name in started[:1]:
            _require_same(path, plan_of(name), earlier[name], "identity", "parameters", "tolerance")
        if started:
            self.entries = earlier
            for entry in earlier.values():  # the user may have mended what they failed on
                entry.status[entry.status > 0] = PENDING


def _started(entry: Curves) -> bool:
    return not np.isin(entry.status, (PENDING, NO_FLOW)).all()


def _require_same(path: Path, one: Curves, other: Curves, *parts: str) -> None:
    for part in parts:
        if not _same(getattr(one, part), getattr(other, part)):
            raise _another(path, part)


def _same(one: object, other: object) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    return np.array_equal(np.asarray(one), np.asarray(other))


def _another(path: Path, part: str) -> InputError:
    return _OtherFile(
        f"{path} holds another sweep, which differs in its {part}. Choose another name, "
        "or replace it with --force (in Python, overwrite=True)."
    )
