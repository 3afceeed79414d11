"""The steps of a sweep, which are the same in this process and on a cluster's workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from bt_jax.core import sizes
from bt_jax.core.errors import InputError, SolveError
from bt_jax.core.model import Model, Progress, silent
from bt_jax.core.parameters import Parameters, Ranges, numbers
from bt_jax.io.results import NO_FLOW, Curves
from bt_jax.surrogates import design
from bt_jax.sweeps.ledger import Ledger

_POINTS_AT_ONCE = 4096  # handed to a model together, as a dictionary each


class Job(NamedTuple):
    """How to make one model; and in a sweep over media, the digest of its medium."""

    make: Callable[[], Model]
    digest: str | None = None


@dataclass(frozen=True, eq=False)
class Design:
    """What each model of a sweep is asked for."""

    ranges: dict[str, tuple[float, float]]
    points: dict[str, np.ndarray]
    times: np.ndarray
    case: str
    media: int

    @classmethod
    def of(
        cls,
        ranges: Ranges | None,
        samples: int,
        points: Parameters | None,
        times: ArrayLike,
        seed: int,
        case: str,
        media: int = 1,
    ) -> Self:
        """At `points`, or else at `samples` that fill the ranges."""
        times = numbers("times", times, durations=True)
        if points is not None:
            if ranges or samples != 1:
                raise InputError("Give either `points`, or ranges and a number of samples.")
            columns = _columns(points)
            sizes.require_curves(max(map(len, columns.values())), times.size, media)
            ends = {name: (float(x.min()), float(x.max())) for name, x in columns.items()}
            return cls(ends, columns, times, case, media)
        sizes.require_curves(samples, times.size, media)
        if samples < 1:
            raise InputError(f"A sweep needs at least one sample, not {samples}.")
        if not ranges and samples > 1:
            raise InputError(f"{samples} samples need a range to fill, such as Da from 0.1 to 10.")
        spans = {name: (float(low), float(high)) for name, (low, high) in (ranges or {}).items()}
        return cls(spans, design(ranges, samples, seed) if ranges else {}, times, case, media)

    def check(self, model: Model) -> None:
        """Refuse what the model does not admit, and more of its values than can be held."""
        for end in (0, 1):
            model.admit({name: ends[end] for name, ends in self.ranges.items()}, self.times)
        samples = max(map(len, self.points.values()), default=1)
        sizes.require_curves(samples, self.times.size, self.media * (len(model.outputs) or 1))

    def blank(self, job: Job) -> Curves:
        """The pending curves of a model that is not made yet."""
        identity = {"medium": job.digest} if job.digest else {}
        return Curves.pending(
            self.points, self.times, ranges=self.ranges, identity=identity, case=self.case
        )


def _columns(points: Parameters) -> dict[str, np.ndarray]:
    columns = {name: numbers(name, points[name]) for name in points}  # as a DataFrame allows
    shapes = {column.shape for column in columns.values()}
    if len(shapes) != 1 or not all(x.ndim == 1 and x.size for x in columns.values()):
        raise InputError("Give each parameter of `points` as a 1D array, all of the same length.")
    return columns


@dataclass(frozen=True, eq=False)
class Solver:
    """One job, ready to give curves.

    Attributes:
        plan: Its pending curves, with all that is known of the model.
        full: The model; None where the medium has failed.
        fast: A cheaper model that stands in for it, if there is one.
    """

    plan: Curves
    full: Model | None = None
    fast: Model | None = None

    @classmethod
    def of(cls, job: Job, design: Design) -> Self:
        """Make the job's model, which is where its flow is solved."""
        blank = design.blank(job)
        try:
            model = job.make()
        except SolveError as error:
            if not job.digest:
                raise
            return cls(
                replace(blank, status=np.full_like(blank.status, NO_FLOW), failure=str(error))
            )
        design.check(model)
        plan = Curves.planned(
            model, design.points, design.times, ranges=design.ranges, case=design.case
        )
        unsolved = np.broadcast_to(np.nan, plan.curves.shape)  # the ledger holds the curves
        return cls(replace(plan, curves=unsolved, identity=plan.identity | blank.identity), model)

    def reduced(self, progress: Progress = silent) -> Self:
        """With a stand-in, where that is the cheaper way to all of the curves."""
        if self.full is None:
            return self
        plan = self.plan
        held = {name: jnp.asarray(low) for name, (low, high) in plan.ranges.items() if low == high}
        model = self.full.replaced(parameters=self.full.parameters | held) if held else self.full
        ranges = {name: ends for name, ends in plan.ranges.items() if name not in held}
        fast = model.for_sweep(ranges, plan.times, len(plan.status), progress)
        if fast is model:
            return self
        return replace(self, plan=replace(plan, reduced_error=0.0), fast=fast)

    def solve(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, float, int]]:
        """The curve, error and status of each of these samples."""
        assert self.full is not None
        columns = self.plan.points.items()
        for batch in batches(rows, _POINTS_AT_ONCE):
            points = [{name: x[row] for name, x in columns} for row in batch]
            for found in self.full.solve_each(points, self.plan.times, self.fast, throw=False):
                yield np.asarray(found.curve), float(found.error), int(found.status)


def batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """`rows` in parts of at most this size."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


class Local:
    """Runs a sweep in this process, with one model in memory at a time."""

    def __init__(self, jobs: dict[str, Job], design: Design, progress: Progress) -> None:
        self._jobs, self._design, self._progress = jobs, design, progress
        self._made: dict[str, Solver] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._made.clear()

    def plan(self, name: str) -> Curves:
        """What a job's model would be asked for."""
        if name not in self._made:
            self._made.clear()
            self._made[name] = Solver.of(self._jobs[name], self._design)
        return self._made[name].plan

    def complete(self, ledger: Ledger) -> None:
        """Solve all that is pending."""
        for name in ledger.unfinished:
            self._finish(name, ledger)

    def _finish(self, name: str, ledger: Ledger) -> None:
        self.plan(name)
        solver = self._made.pop(name).reduced(self._progress)
        rows = ledger.begin(name, solver.plan)
        for row, found in zip(rows, solver.solve(rows), strict=False):
            ledger.record(name, row[None], *map(np.asarray, found))
