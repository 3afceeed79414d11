"""Training on a model's curves or on supplied ones."""

import functools
import inspect
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from bt_jax.core import sizes
from bt_jax.core.errors import InputError, SolveError, unknown
from bt_jax.core.model import Model, Progress, silent
from bt_jax.core.parameters import Parameters, Ranges, require_x64
from bt_jax.surrogates import cross, network, process
from bt_jax.surrogates.box import Box, scoring_design
from bt_jax.surrogates.regressor import Regressor, Samples
from bt_jax.surrogates.scoring import Curves, extreme_points, scored, with_extremes
from bt_jax.surrogates.selection import Selection
from bt_jax.surrogates.solves import Solved, Solves, tolerance_of
from bt_jax.surrogates.surrogate import Source, Surrogate
from bt_jax.surrogates.timeline import front_times, graded_times

_MODULES = {"gp": process, "mlp": network, "cross": cross}
METHODS = ("auto", *_MODULES)

_TASK = "Simulating curves"
_CHOICES = {
    "kernel": get_args(process.Kernel),
    "activation": get_args(network.Activation),
    "interpolation": get_args(cross.Interpolation),
}
_HELD_OUT = 40  # curves simulated for scoring, besides the box's corners
_ENOUGH_FOR_A_NETWORK = 300
_FINEST_AIM = 1e-7  # without a tolerance, training is after no smaller error than this
_MOST_TIGHTENING = 1000  # nor does it divide the model's tolerance by more


class ToleranceWarning(UserWarning):
    """Training ended before the held-out error met its tolerance."""


def default_budget(method: str, axes: int, tolerance: float | None = None) -> int:
    """The most training curves when no budget is given; four times as many toward a tolerance."""
    count = {"gp": 25 * axes**2, "mlp": 300 * axes}.get(method, 30 * axes**2)
    return 4 * count if tolerance else count


def default_solver_tolerance(own: float, axes: int, budget: int) -> float:
    """A tenth of the error that `budget` curves may reach, for a model of tolerance `own`.

    Smooth curves gain about half a digit for each total degree of a polynomial through them.
    """
    degree = (math.factorial(axes) * budget) ** (1 / axes)
    aim = max(10.0 ** -round(degree / 2), _FINEST_AIM)
    return min(own, max(aim / 10, own / _MOST_TIGHTENING))


def simulated_times(model: Model, times: np.ndarray) -> np.ndarray:
    """Where `train` simulates: every other time is learnt, and those between check the spline."""
    nodes = graded_times(times, front_times(model, times[-1]))
    return np.sort(np.concatenate([nodes, (nodes[1:] + nodes[:-1]) / 2]))


def train(
    model: Model,
    ranges: Ranges,
    times: ArrayLike,
    method: str = "auto",
    budget: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Progress = silent,
    solver_tolerance: float | None = None,
    solves: Solves | None = None,
    **options: Any,
) -> Surrogate:
    """A surrogate of `model` inside `ranges`, from curves of its own choosing.

    Args:
        times: The times on which it is scored. It answers from zero to the last of them.
        method: "gp", "mlp", "cross", or "auto" for whichever does best on held-out curves.
        budget: The most training curves. Scoring takes 52 full solves, and the box's corners.
        tolerance: Stop once the held-out e_l2 is this small. A `ToleranceWarning` says how far
            training got if the budget ends first.
        solver_tolerance: The model is tightened to this. By default it is a tenth of `tolerance`,
            or else of the error that the budget may reach, provided that the model gets there.
        solves: From `bt_jax.sweeps.resumable`, to go on after an interruption.
        options: For the named method: `kernel`; `activation`, `widths`, `steps` and `polish`;
            `interpolation`; and `stretch_axes` for the first two.
    """
    _check_options(method, options)
    box = Box.of(ranges)
    axes = len(box.names)
    for ends in (box.low, box.high):
        model.admit(dict(zip(box.names, ends, strict=True)), times)
    times = _checked_times(times)
    for stated in (tolerance, solver_tolerance):
        if stated is not None and not 0 < stated < 1:
            raise InputError(f"A tolerance is a relative error between 0 and 1, not {stated}.")
    budget = default_budget(method, axes, tolerance) if budget is None else budget
    least = cross.least_budget(axes) if method == "cross" else axes + 2
    if budget < least:
        raise InputError(f"A budget of {budget} curves is too small here. Give at least {least}.")
    if method in ("auto", "gp"):
        sizes.PROCESS_CURVES.require(budget)
    grid = simulated_times(model, times)
    sizes.require_curves(budget, len(grid))
    kept = solves or Solves()
    kept.begin(model, box, grid)

    def learn(solver: Model) -> Surrogate:
        return _learn(solver, kept, times, method, budget, tolerance, seed, progress, options)

    own = tolerance_of(model)
    if asked := solver_tolerance or (tolerance or 0) / 10:
        surrogate = learn(model.with_tolerance(asked))
    elif not own or (kept.known and kept.tolerance == own):  # an earlier run settled for that
        surrogate = learn(model)
    else:
        tighter = model.with_tolerance(default_solver_tolerance(own, axes, budget))
        try:
            surrogate = learn(tighter)
        except SolveError:
            if tolerance_of(tighter) == own:
                raise
            surrogate = learn(model)
    if tolerance and (reason := shortfall(surrogate, tolerance)):
        warnings.warn(reason, ToleranceWarning, stacklevel=2)
    return surrogate


def shortfall(surrogate: Surrogate, tolerance: float) -> str | None:
    """How a surrogate misses `tolerance`, or ten times that between its times, and the remedy."""
    held_out = surrogate.held_out
    if surrogate.e_l2 > tolerance:
        remedy = "Raise the budget, narrow the ranges, or try another method."
        if held_out.e_l2 < surrogate.source.error:
            remedy = "The curves themselves are no more accurate: tighten the solver's tolerance."
        return (
            f"The error is {surrogate.e_l2:.2g} after {surrogate.training_curves} curves, short of "
            f"the tolerance {tolerance:g}. {remedy}"
        )
    if held_out.between is not None and held_out.between > 10 * tolerance:
        return (
            f"The error between the output times is {held_out.between:.2g}, short of the tolerance "
            f"{tolerance:g}. Add output times where the curve changes fastest."
        )
    return None


def _learn(
    model: Model,
    solves: Solves,
    times: np.ndarray,
    method: str,
    budget: int,
    tolerance: float | None,
    seed: int,
    progress: Progress,
    options: Mapping[str, Any],
) -> Surrogate:
    """Solve the held-out curves in full, then let the method ask for its own.

    Those may come from a reduced model, whose error then shows in the score.
    """
    box, grid = solves.box, solves.times
    scoring = scoring_design(box, _HELD_OUT, seed)
    total, done = budget + len(scoring), itertools.count(1)
    reduced = functools.cache(lambda: model.for_sweep(box.ranges, grid, budget, progress))

    def counted(found: Iterator[Solved]) -> Iterator[Solved]:
        for solved in found:
            progress(_TASK, min(next(done), total), total)
            yield solved

    def simulate(points: np.ndarray) -> np.ndarray:
        return np.array([curve[::2] for curve, _ in counted(solves.at(points, model, reduced))])

    true, source = _reference(counted(solves.at(scoring, model)), model)
    samples = Samples(simulate, budget)
    explore = _explore_all if method == "auto" else _MODULES[method].explore
    selection = Selection(box, times, grid[::2], front_times(model, times[-1]))
    for regressor in explore(box, samples, tolerance, seed, **options):
        unseen = [point not in samples for point in scoring]
        held_out = Curves(scoring[unseen], true[unseen, ::2])
        if selection.consider(regressor, held_out) <= (tolerance or 0):
            break
    surrogate = selection.finish(
        Curves(samples.points, samples.curves),
        held_out,
        model.parameters,
        model.identity,
        source,
        halfway=true[unseen, 1::2],
    )
    surrogate = _tried_at_extremes(surrogate, model, solves, seed)
    progress(_TASK, total, total)
    return surrogate


def _tried_at_extremes(surrogate: Surrogate, model: Model, solves: Solves, seed: int) -> Surrogate:
    points = extreme_points(surrogate, seed)
    true = np.array([curve for curve, _ in solves.at(points, model)])
    return with_extremes(surrogate, Curves(points, true), solves.times)


def _reference(full: Iterator[Solved], model: Model) -> tuple[np.ndarray, Source]:
    """Full solves to score on, and their own accuracy."""
    curves, errors = map(np.array, zip(*full, strict=True))
    _check_curves(curves)
    return curves, Source(tolerance_of(model), math.sqrt(np.mean(errors**2)))


def score_on_full_solves(
    surrogate: Surrogate, model: Model, seed: int = 0, solves: Solves | None = None
) -> Surrogate:
    """The surrogate with the errors that it has against `model`, at the points that `train` takes.

    Curves set aside from a reduced model's sweep share its error, so they cannot show that.
    """
    times, kept = np.asarray(surrogate.times), solves or Solves()
    kept.begin(model, surrogate.box, times)
    points = scoring_design(surrogate.box, _HELD_OUT, seed)
    true, source = _reference(kept.at(points, model), model)
    surrogate = scored(surrogate, Curves(points, true), times, source)
    return _tried_at_extremes(surrogate, model, kept, seed)


def train_on_curves(
    points: Parameters,
    times: ArrayLike,
    curves: ArrayLike,
    method: str = "auto",
    *,
    ranges: Ranges | None = None,
    held_out: tuple[Parameters, ArrayLike] | None = None,
    parameters: Parameters | None = None,
    identity: Mapping[str, str] | None = None,
    source: Source | None = None,
    seed: int = 0,
    **options: Any,
) -> Surrogate:
    """A surrogate of supplied curves, which may be noisy: row i belongs to entry i of `points`.

    Args:
        method: "gp", "mlp", "cross" or "auto". Unless the points form a full grid, "cross" takes
            its slices from a process through them.
        ranges: Where it answers; by default the span of `points`.
        held_out: The points and curves to score on. By default a fifth of the supplied ones, at
            most 100 and none on the edge of their span, are set aside for that.
        parameters: The values of the parameters that did not vary.
        identity: What else decided the curves, as in `Model.identity`.
        source: The curves' own accuracy, if known. No score is put below it.
    """
    require_x64()
    _check_options(method, options)
    times = _checked_times(times)
    if len(times) < 2:
        raise InputError("Supplied curves need at least two times.")
    box = Box.of(ranges or {name: (np.min(x), np.max(x)) for name, x in points.items()})
    training = _supplied(box, points, curves, times)
    if held_out:
        scoring = _supplied(box, *held_out, times)
    else:
        planes = method == "cross" and cross.on_grid(training.points)
        training, scoring = _set_aside(training, seed, whole_planes=planes)
    selection = Selection(box, times, times)
    for regressor in _fit_all(box, training, method, seed, **options):
        selection.consider(regressor, scoring)
    return selection.finish(training, scoring, parameters or {}, identity or {}, source or Source())


def _explore_all(
    box: Box, samples: Samples, tolerance: float | None, seed: int
) -> Iterator[Regressor]:
    """Let one method choose the curves, and fit the others to them.

    Beyond two parameters the process needs about half as many as the cross approximation.
    """
    axes = len(box.names)
    crossing = axes <= 2 and samples.budget >= 2 * cross.least_budget(axes)
    yield from (cross.explore if crossing else process.explore)(box, samples, tolerance, seed)
    data = Curves(samples.points, samples.curves)
    if crossing:
        yield process.fit(box, *data, seed)
    yield from _runners_up(box, data, seed)


def _fit_all(box: Box, data: Curves, method: str, seed: int, **options: Any) -> Iterator[Regressor]:
    yield _MODULES.get(method, process).fit(box, *data, seed, **options)
    if method == "auto":
        yield from _runners_up(box, data, seed)


def _runners_up(box: Box, data: Curves, seed: int) -> Iterator[Regressor]:
    """What may beat the RBF process: a rougher kernel and, on many curves, a network."""
    yield process.fit(box, *data, seed, kernel="matern")
    if len(data.points) >= _ENOUGH_FOR_A_NETWORK:
        yield network.fit(box, *data, seed)


def _set_aside(data: Curves, seed: int, whole_planes: bool) -> tuple[Curves, Curves]:
    """Split off curves to score on: with their duplicates or, on a grid, as one plane of it."""
    if whole_planes:
        levels = [np.unique(column) for column in data.points.T]
        axis = int(np.argmax([len(level) for level in levels]))
        inner = levels[axis][1:-1]
        aside = np.isin(data.points[:, axis], inner[len(inner) // 2 :][:1])
    else:
        distinct, group = np.unique(data.points, axis=0, return_inverse=True)
        inside = ((distinct > distinct.min(axis=0)) & (distinct < distinct.max(axis=0))).all(axis=1)
        chosen = np.random.default_rng(seed).permutation(np.flatnonzero(inside))
        aside = np.isin(group.ravel(), chosen[: min(len(distinct) // 5, 100)])
    if not aside.any():
        raise InputError(
            f"{len(aside)} curves leave none to score on. Supply at least five, with some inside "
            "the ranges, or give `held_out`."
        )
    return Curves(*(x[~aside] for x in data)), Curves(*(x[aside] for x in data))


def _supplied(box: Box, points: Parameters, curves: ArrayLike, times: np.ndarray) -> Curves:
    if set(points) != set(box.names):
        raise InputError(
            f"The curves vary {', '.join(points)}, but the ranges are for {', '.join(box.names)}."
        )
    columns = {name: np.asarray(x, dtype=float) for name, x in points.items()}
    curves = np.asarray(curves, dtype=float)
    for name, column in columns.items():
        if curves.shape != (*column.shape, len(times)) or column.ndim != 1:
            raise InputError(
                f"The curves have shape {curves.shape}, for {column.size} values of {name} and "
                f"{len(times)} times. Give one row for each value and one column for each time."
            )
        low, high = box.ranges[name]
        if not ((low <= column) & (column <= high)).all():
            raise InputError(f"Some values of {name} lie outside its range, {low:g} to {high:g}.")
    _check_curves(curves)
    return Curves(np.stack(box.to_unit(columns), axis=-1), curves)


def _check_curves(curves: np.ndarray) -> None:
    if (broken := np.flatnonzero(~np.isfinite(curves).all(axis=1))).size:
        raise InputError(f"Curve {broken[0]} holds NaN or infinity. Remove or mend it.")
    if not np.linalg.norm(curves):
        raise InputError("Every curve is zero throughout. Use later times or other ranges.")


def _checked_times(times: ArrayLike) -> np.ndarray:
    times = np.asarray(times, dtype=float)
    sizes.TIMES.require(times.size)
    rising = times.ndim == 1 and times.size and times[0] >= 0 and (np.diff(times) > 0).all()
    if not rising or not 0 < times[-1] < np.inf:
        raise InputError("Training needs finite times that rise from zero or later. Sort them.")
    return times


def _check_options(method: str, options: Mapping[str, Any]) -> None:
    """Refuse a misspelt method or option before any curve is simulated."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    for name, value in options.items():
        if method == "auto":
            raise InputError(f"Name a method to go with the option {name!r}: gp, mlp or cross.")
        arguments = inspect.signature(_MODULES[method].fit).parameters.values()
        allowed = [
            argument.name for argument in arguments if argument.kind == argument.KEYWORD_ONLY
        ]
        if name not in allowed:
            raise unknown(f"{method} option", name, allowed)
        if name in _CHOICES and value not in _CHOICES[name]:
            raise unknown(name, value, _CHOICES[name])
