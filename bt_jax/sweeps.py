"""Many curves over ranges of parameters, saved as they come."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bt_jax.errors import InputError, SolveError
from bt_jax.io.results import PENDING, Curves, load_curves, save_curves
from bt_jax.model import Model, Progress, Ranges, Status, silent
from bt_jax.surrogates import design

_BATCH = 64  # curves at a time from a reduced model
_SAVE_EVERY = 2.0  # seconds


def sweep(
    model: Model,
    ranges: Ranges,
    times: ArrayLike,
    samples: int,
    *,
    seed: int = 0,
    path: str | Path | None = None,
    overwrite: bool = False,
    case: str = "",
    progress: Progress = silent,
) -> Curves:
    """The model's curves at `samples` points that fill the ranges.

    A point that fails is recorded in `status`, with NaN for its curve.

    Args:
        path: Where to store the result. Until it is complete it grows beside that, under the
            suffix .partial, from which the same call goes on after an interruption.
        overwrite: Replace what `path` holds.
        case: The text of the case file, to store with the curves.
    """
    if samples < 1:
        raise InputError(f"A sweep needs at least one sample, not {samples}.")
    for end in (0, 1):
        model.admit({name: ends[end] for name, ends in ranges.items()}, times)
    plan = Curves.planned(model, design(ranges, samples, seed), times, ranges=ranges, case=case)
    if path is None:
        return _complete(plan, model, None, progress)
    path = Path(path)
    partial = path.with_name(path.name + ".partial")
    if overwrite:
        with suppress(InputError):  # only an interrupted run of this same sweep is kept
            plan = _resumed(plan, partial)
    elif earlier := next((p for p in (partial, path) if p.exists()), None):
        plan = _resumed(plan, earlier)
        if earlier == path:
            return plan
    result = _complete(plan, model, partial, progress)
    partial.replace(path)
    return result


def _resumed(plan: Curves, path: Path) -> Curves:
    """What `path` holds of the plan. Another sweep's file is an error."""
    earlier = load_curves(path)
    for part in ("identity", "parameters", "ranges", "tolerance", "times", "points"):
        if not _same(getattr(plan, part), getattr(earlier, part)):
            raise InputError(
                f"{path} holds another sweep, which differs in its {part}. Choose another name, "
                "or replace it with --force (in Python, overwrite=True)."
            )
    return earlier


def _same(one: object, other: object) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    return np.array_equal(np.asarray(one), np.asarray(other))


def _complete(plan: Curves, model: Model, path: Path | None, progress: Progress) -> Curves:
    """Fill in the pending curves, keeping `path` up to date."""
    total, saved = len(plan.status), time.monotonic()
    if path:
        save_curves(plan, path)  # an unwritable place fails before the work, not after it
    fast = model.for_sweep(plan.ranges, plan.times, total, progress)
    size = 1 if fast is model else _BATCH
    if (error := getattr(fast, "error", None)) is not None:
        plan = replace(plan, reduced_error=float(error))
    try:
        for start in range(0, total, size):
            progress("Simulating curves", start, total)
            rows = slice(start, start + size)
            if (plan.status[rows] == PENDING).any():
                points = {name: values[rows] for name, values in plan.points.items()}
                plan.curves[rows], plan.status[rows] = _batch(fast, model, points, plan.times)
            if path and time.monotonic() > saved + _SAVE_EVERY:
                save_curves(plan, path)
                saved = time.monotonic()
        progress("Simulating curves", total, total)
    finally:
        if path:
            save_curves(plan, path)
    return plan


def _batch(
    fast: Model, full: Model, points: dict[str, np.ndarray], times: np.ndarray
) -> tuple[ArrayLike, ArrayLike]:
    """Curves and statuses. Where the fast model fails, the full one decides point by point."""
    if fast is not full:
        try:
            return fast.curves(points, times), Status.OK
        except SolveError:
            pass
    solutions = [
        full.solve(dict(zip(points, row, strict=True)), times, throw=False)
        for row in zip(*points.values(), strict=True)
    ]
    return [s.curve for s in solutions], [int(s.status) for s in solutions]
