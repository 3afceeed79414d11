"""A training's solves, kept as a sweep's are, so that it goes on after an interruption."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from bt_jax.core.model import Model
from bt_jax.io.files import exclusive
from bt_jax.io.results import SOLE, Curves
from bt_jax.surrogates.box import Box
from bt_jax.surrogates.solves import Solved, Solves
from bt_jax.sweeps.checkpoint import AXES, Checkpoint, load_earlier, other_run, require_same


@contextmanager
def resumable(path: str | Path, *, overwrite: bool = False) -> Iterator[Solves]:
    """The `solves` for a `train` whose surrogate the block saves to `path`.

    Until the block ends well they are kept beside that, under the suffix .partial.

    Args:
        overwrite: Drop what another training left there.
    """
    solves = _StoredSolves(Path(path), overwrite)
    with exclusive(path):
        with solves.checkpoint.guarding():
            yield solves
        if solves.plan:
            solves.checkpoint.path.unlink(missing_ok=True)


class _StoredSolves(Solves):
    def __init__(self, result: Path, overwrite: bool) -> None:
        super().__init__()
        self.checkpoint, self._overwrite = Checkpoint(result, self._current), overwrite
        self.plan: Curves | None = None

    def begin(self, model: Model, box: Box, times: np.ndarray) -> None:
        super().begin(model, box, times)
        plan = Curves.planned(model, dict.fromkeys(box.names, ()), times, ranges=box.ranges)
        self.checkpoint.resume(lambda path: self._take_over(path, plan), self._overwrite)
        self.plan = plan

    def add(self, point: tuple[float, ...], solved: Solved) -> None:
        super().add(point, solved)
        self.checkpoint.save_if_due()

    def _take_over(self, path: Path, plan: Curves) -> None:
        if (earlier := load_earlier(path).get(SOLE)) is None:
            raise other_run(path, "media")
        require_same(path, plan, earlier, "ranges", "times", "identity", "parameters", *AXES)
        kept = earlier.solved()
        points = zip(*(kept.points[name].tolist() for name in self.box.names), strict=True)
        self.tolerance = kept.tolerance or 0.0
        self.known = dict(zip(points, map(Solved, kept.curves, kept.errors), strict=True))

    def _current(self) -> dict[str, Curves]:
        if not (self.plan and self.known):
            return {}
        curves, errors = map(np.array, zip(*self.known.values(), strict=True))
        stored = replace(
            self.plan,
            points=dict(zip(self.box.names, np.array(list(self.known)).T, strict=True)),
            curves=curves,
            errors=errors,
            status=np.zeros(len(curves), np.int8),
            tolerance=self.tolerance,
        )
        return {SOLE: stored}
