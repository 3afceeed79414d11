"""Identify parameters from one measured curve or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bt_jax.core.errors import InputError, SolveError
from bt_jax.core.model import Model, Progress, silent
from bt_jax.core.parameters import Parameters, Ranges
from bt_jax.inverse.intervals import Estimate, estimates, in_si, quantile, unit_covariance
from bt_jax.inverse.problem import Measurement, Problem
from bt_jax.inverse.search import Search, Trial

_HARMLESS = 0.1  # standard errors by which a surrogate's error may move the result


@dataclass(frozen=True)
class Fit:
    """Identified parameters, and the evidence for them.

    Attributes:
        parameters: The estimate of each free parameter.
        derived: The diffusivity (m²/s) and rate constant (1/s) that fitted Pe and Da imply.
        correlation: Between the free parameters, in their order.
        curves: The fitted curve at each measurement's times.
        noise: The estimated standard deviation of a point; None where it was given.
        sum_of_squares: Of the weighted residuals.
        surrogate: Whether the full model "confirmed" or "corrected" a fit through a surrogate.
        notes: Reasons to doubt the result.
        evaluations: The calls of the full model.
        problem: What was minimised last: through the surrogates if they were confirmed.
        point: The best fit in the problem's coordinates.
    """

    parameters: dict[str, Estimate]
    derived: dict[str, Estimate]
    correlation: np.ndarray
    curves: list[np.ndarray]
    noise: float | None
    sum_of_squares: float
    surrogate: Literal["confirmed", "corrected"] | None
    notes: list[str]
    evaluations: int
    problem: Problem
    point: np.ndarray

    @property
    def values(self) -> dict[str, float]:
        """The best value of each free parameter."""
        return {name: estimate.value for name, estimate in self.parameters.items()}

    @property
    def curve(self) -> np.ndarray:
        """The fitted curve; after a joint fit, all of them end to end."""
        return np.concatenate(self.curves)

    @property
    def residuals(self) -> np.ndarray:
        """Measured less fitted, unweighted, in the order of `curve`."""
        return np.concatenate([m.values for m in self.problem.measurements]) - self.curve

    @property
    def rms_residual(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))

    def __str__(self) -> str:
        lines = [f"{name}: {e}" for name, e in (self.parameters | self.derived).items()]
        return "\n".join([*lines, f"RMS residual: {self.rms_residual:.3g}", *self.notes])


def fit(
    model: Model,
    times: ArrayLike,
    measured: ArrayLike,
    ranges: Ranges,
    start: Parameters | None = None,
    surrogate: Model | None = None,
    *,
    noise: ArrayLike | None = None,
    weighting: Literal["linear", "log"] = "linear",
    floor: float = 1e-4,
    starts: int | None = None,
    progress: Progress = silent,
) -> Fit:
    """Fit the parameters in `ranges` to one curve. See `Measurement` and `fit_jointly`."""
    measurement = Measurement(
        model, times, measured, noise=noise, weighting=weighting, floor=floor, surrogate=surrogate
    )
    return fit_jointly([measurement], ranges, start, starts=starts, progress=progress)


def fit_jointly(
    measurements: Sequence[Measurement],
    ranges: Ranges,
    start: Parameters | None = None,
    *,
    starts: int | None = None,
    progress: Progress = silent,
) -> Fit:
    """Fit shared parameters to several curves by least squares.

    Args:
        measurements: The curves, each with its model.
        ranges: The lowest and highest value of each free parameter. `baseline`, `gain` and
            `time_offset` may be among them, and are fitted for each curve on its own.
        start: Where to begin. The default is the model's values, or the middle of a range.
        starts: How many starts to try. By default more are tried while the fit is poor.
        progress: Told how far the fit is.
    """
    if starts is not None and starts < 1:
        raise InputError(f"`starts` must be 1 or more, not {starts}.")
    problem = Problem.of(measurements, ranges)
    search, point = Search(problem, progress), problem.start(start or {})
    verdict: Literal["confirmed", "corrected"] | None = None
    if any(m.surrogate is not None for m in measurements):
        quick = Search(problem.through_surrogates(), progress)
        minima, found = _settle(quick, point, starts)
        progress("Checking on the full model", 0, 1)
        shift = _shift(problem, minima[0])
        progress("Checking on the full model", 1, 1)
        # No parameter moves by more standard errors than the curves do in units of the noise.
        if shift <= _HARMLESS**2 * quick.variance(minima[0]):
            return _report(quick, minima, found, problem, "confirmed", 1)
        point, starts, verdict = minima[0].point, None, "corrected"
    minima, found = _settle(search, point, starts)
    return _report(search, minima, found, problem, verdict, len(search.trials) + bool(verdict))


def _shift(problem: Problem, trial: Trial) -> float:
    """The squared distance of the full models' residuals from a trial's; infinite if one fails."""
    try:  # outside `jit`, so that a solver that is compiled already is not compiled again
        exact, _ = problem.residuals(trial.point)
    except SolveError:
        return np.inf
    return float(np.sum((np.asarray(exact) - trial.residuals) ** 2))


def _settle(
    search: Search, start: np.ndarray, starts: int | None
) -> tuple[list[Trial], dict[str, Estimate]]:
    """The minima and the estimates at the lowest. A profile that finds lower ground starts anew."""
    minima = search.minimise(start, starts)
    for _ in range(5):
        found = estimates(search, minima[0])
        if minima[0].cost - search.best.cost <= 0.05 * search.variance(minima[0]):
            return minima, found
        minima = search.minimise(search.best.point, 1) + minima
    raise SolveError("The fit keeps finding lower minima. Raise `starts`, or narrow the ranges.")


def _report(
    search: Search,
    minima: list[Trial],
    found: dict[str, Estimate],
    full: Problem,
    verdict: Literal["confirmed", "corrected"] | None,
    evaluations: int,
) -> Fit:
    best = minima[0]
    covariance = unit_covariance(best)
    correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    errors = np.array([estimate.standard_error for estimate in found.values()])
    return Fit(
        parameters=found,
        derived=in_si(full, found, correlation * np.outer(errors, errors)),
        correlation=correlation,
        curves=best.curves,
        noise=None if full.noise_known else float(np.sqrt(search.variance(best))),
        sum_of_squares=best.cost,
        surrogate=verdict,
        notes=_doubts(search, minima, found),
        evaluations=evaluations,
        problem=search.problem,
        point=best.point,
    )


def _doubts(search: Search, minima: list[Trial], found: dict[str, Estimate]) -> list[str]:
    problem, best = search.problem, minima[0]
    notes = []
    if search.misfits(best):
        notes.append(
            "Neighbouring residuals are alike, so the model misses part of the curve or the "
            "noise is correlated. The intervals assume neither, and may be too narrow."
        )
    if problem.noise_known and scipy.special.chdtrc(problem.spare_points, best.cost) < 1e-3:
        notes.append(
            f"The residuals are {np.sqrt(best.cost / problem.spare_points):.3g} times the stated "
            "noise, so the intervals are too narrow. Leave `noise` out to estimate it."
        )
    low, high = np.array([estimate.interval for estimate in found.values()]).T
    margin = 0.05 * (high - low) + 1e-5 * problem.slopes_at(best.point)
    for rival in minima[1:]:
        values = problem.values_at(rival.point)
        as_good = rival.cost - best.cost < quantile(problem) ** 2 * search.variance(best)
        if as_good and ((values < low - margin) | (values > high + margin)).any():
            where = ", ".join(f"{n} = {x:.4g}" for n, x in zip(problem.names, values, strict=True))
            notes.append(f"Another minimum outside the intervals fits about as well: {where}.")
            break
    return notes
