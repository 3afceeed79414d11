"""The two kinds of sweep, and the choice of where they run."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from bt_jax.core.errors import BlockedError, InputError, SolveError
from bt_jax.core.model import Model, Progress, silent
from bt_jax.core.parameters import Parameters, Ranges
from bt_jax.io.files import exclusive, require_suffix
from bt_jax.io.results import SOLE, Curves
from bt_jax.medium import Medium
from bt_jax.sweeps.ledger import Ledger
from bt_jax.sweeps.work import Design, Job, Local


def sweep(
    model: Model | Callable[[], Model],
    ranges: Ranges | None = None,
    times: ArrayLike = (),
    samples: int = 1,
    *,
    points: Parameters | None = None,
    seed: int = 0,
    path: str | Path | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    case: str = "",
    progress: Progress = silent,
) -> Curves:
    """The model's curves at `samples` points that fill the ranges, or at given `points`.

    A point that fails is recorded in `status`, with NaN for its curve.

    Args:
        model: A model, or a function that makes it where the sweep runs.
        points: In place of `ranges` and `samples`: equally long arrays of values, by name.
        path: Where to store the result. Until it is complete it grows beside that, under the
            suffix .partial, from which the same call goes on after an interruption.
        overwrite: Replace what `path` holds.
        scheduler: A Dask scheduler's address or JSON file, or a `distributed.Client`. Without one
            the sweep runs in this process.
        case: The text of the case file, to store with the curves.
    """
    job = Job((lambda: model) if isinstance(model, Model) else model)
    design = Design.of(ranges, samples, points, times, seed, case)
    if isinstance(model, Model):
        design.check(model)  # before any memory or file is taken
    return _run({SOLE: job}, design, path, overwrite, scheduler, progress)[SOLE]


def sweep_media(
    build: Callable[[Medium], Model],
    media: Mapping[str, Medium],
    ranges: Ranges | None = None,
    times: ArrayLike = (),
    samples: int = 1,
    *,
    points: Parameters | None = None,
    seed: int = 0,
    path: str | Path | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    case: str = "",
    progress: Progress = silent,
) -> dict[str, Curves]:
    """A `sweep` of the model `build(medium)` for each named medium, all at the same points.

    With no ranges, each medium gives one curve at its model's own parameters. A medium that is
    blocked, or whose flow does not converge, is recorded with its `failure`, and the rest go on.
    """
    named = isinstance(media, Mapping) and all(
        name and isinstance(name, str) and isinstance(medium, Medium)
        for name, medium in media.items()
    )
    if not (named and media):
        raise InputError('Give the media by name, such as {"coated": one, "bare": other}.')
    jobs = {
        name: Job(partial(_if_open, build, medium), medium.digest) for name, medium in media.items()
    }
    design = Design.of(ranges, samples, points, times, seed, case, len(jobs))
    return _run(jobs, design, path, overwrite, scheduler, progress)


def _if_open(build: Callable[[Medium], Model], medium: Medium) -> Model:
    """Being blocked is one medium's failure. Any other `InputError` would strike all of them."""
    try:
        medium.flowing_through(dict.fromkeys(medium.materials, 1.0))
        return build(medium)
    except BlockedError:
        raise SolveError(f"No path through the pores along axis {medium.axis}.") from None


def _run(
    jobs: dict[str, Job],
    design: Design,
    path: str | Path | None,
    overwrite: bool,
    scheduler: Any,
    progress: Progress,
) -> dict[str, Curves]:
    if path:
        require_suffix(path, ".nc")
    if scheduler is None:
        place: Any = Local(jobs, design, progress)
    else:
        from bt_jax.sweeps.cluster import connect

        place = connect(scheduler, jobs, design, progress)
    ledger = Ledger({name: design.blank(job) for name, job in jobs.items()}, path, progress)
    with exclusive(path) if path else nullcontext(), place as runner:
        ledger.resume(runner.plan, overwrite)
        with ledger.kept():
            runner.complete(ledger)
    return ledger.entries
