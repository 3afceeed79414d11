"""Bounded least squares on autodiff Jacobians, with as few calls of the model as possible."""

from dataclasses import dataclass
from functools import cached_property

import equinox as eqx
import jax
import numpy as np
import scipy
from jax import Array

from bt_jax.core.errors import SolveError
from bt_jax.core.model import Progress
from bt_jax.inverse.problem import Problem
from bt_jax.runtime.compiling import shelved

_MOST_STARTS = 16
_MOST_CALLS = 300  # for one descent
_SETTLED = 0.01  # standard errors that a further step may still be worth
_RESOLUTION = 1e-7  # of a range: ends a descent on data without noise


@dataclass(frozen=True)
class Trial:
    """The model at one point. `cost` is the sum of squared residuals; infinite after a failure."""

    point: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray
    curves: list[np.ndarray]
    cost: float


class Search:
    """Evaluates a problem, never twice at one point, and descends on it."""

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self.problem = problem
        self.progress = progress
        self.trials: dict[bytes, Trial] = {}

    def at(self, point: np.ndarray) -> Trial:
        """The residuals and their Jacobian, from one pass through the model."""
        point = (point + 1) - 1  # as the optimiser will round it
        key = point.tobytes()
        if key not in self.trials:
            jacobian, (residuals, curves) = jax.device_get(_linearise(self.problem, point))
            if not np.isfinite(jacobian).all():
                residuals = residuals * np.nan
            cost = float(residuals @ residuals) if np.isfinite(residuals).all() else np.inf
            self.trials[key] = Trial(point, residuals, jacobian, curves, cost)
        return self.trials[key]

    @property
    def best(self) -> Trial:
        return min(self.trials.values(), key=lambda trial: trial.cost)

    @cached_property
    def variation(self) -> float:
        """The cost of fitting each curve with a constant."""
        return sum(m.times.size * np.var(m.weigh(m.values)) for m in self.problem.measurements)

    def variance(self, trial: Trial) -> float:
        """The variance of a weighted residual."""
        return 1.0 if self.problem.noise_known else trial.cost / self.problem.spare_points

    def descend(self, start: np.ndarray, hold: int | None = None) -> tuple[Trial, bool]:
        """The minimum downhill of `start` with coordinate `hold` kept, and whether it was met."""
        free = np.arange(start.size) != hold
        # With a coordinate held only the cost matters, and its error is the square of the point's.
        slack = _SETTLED if hold is None else 10 * _SETTLED

        def at(x: np.ndarray) -> Trial:
            point = start.copy()
            point[free] = x - 1
            return self.at(point)

        def settled(trial: Trial) -> bool:
            jacobian = trial.jacobian[:, free]
            step = np.linalg.lstsq(jacobian, trial.residuals)[0]
            gain = np.sum((jacobian @ step) ** 2)
            return gain <= slack**2 * self.variance(trial) or abs(step).max() < _RESOLUTION

        def stop_if_settled(x: np.ndarray) -> None:
            if settled(at(x)):
                raise StopIteration

        first = self.at(start)
        if first.cost == np.inf or not free.any() or settled(first):
            return first, first.cost < np.inf
        # SciPy sizes its first step by |x|, so the cube is moved away from the origin.
        with np.errstate(all="ignore"):
            result = scipy.optimize.least_squares(
                lambda x: at(x).residuals,
                np.clip(start[free] + 1, 1 + 1e-6, 2 - 1e-6),
                lambda x: at(x).jacobian[:, free],
                bounds=(1, 2),
                ftol=1e-2 * slack**2 / self.problem.spare_points,
                xtol=_RESOLUTION,
                gtol=None,
                max_nfev=_MOST_CALLS,
                callback=stop_if_settled,
            )
        return at(result.x), result.status != 0

    def minimise(self, start: np.ndarray, starts: int | None) -> list[Trial]:
        """The minima from `start` and from points spread over the ranges, lowest first.

        Without a number of `starts`, it goes on until a fit is good, or close and found twice.
        """
        count = starts or _MOST_STARTS
        minima: list[Trial] = []
        for done in range(count):
            self.progress("Fitting", done, starts or done + 1)
            trial, converged = self.descend(_spread(start.size, done) if done else start)
            if not converged:
                continue
            minima = sorted([*minima, trial], key=lambda minimum: minimum.cost)
            twice = len(minima) > 1 and abs(minima[0].point - minima[1].point).max() < 1e-3
            close = minima[0].cost < 0.05 * self.variation
            if starts is None and ((twice and close) or not self.misfits(minima[0])):
                break
        self.progress("Fitting", done + 1, done + 1)
        if not minima:
            raise SolveError(
                f"The fit did not converge from any of {count} starts. Check that the model "
                "solves at the start, and narrow the ranges or free fewer parameters."
            )
        return minima

    def misfits(self, trial: Trial) -> bool:
        """Whether the residuals form a pattern, and are over 0.1 % of the curves' variation."""
        if trial.cost <= 1e-6 * self.variation:
            return False
        lag_one = trial.residuals[1:] @ trial.residuals[:-1] / trial.cost
        return bool(lag_one > min(3 / np.sqrt(trial.residuals.size), 0.6))


def _spread(dimensions: int, index: int) -> np.ndarray:
    """One of a sequence of points that fill the cube evenly."""
    return scipy.stats.qmc.Halton(dimensions, rng=0).random(index)[-1]


@shelved
def _linearise(problem: Problem, point: Array) -> tuple[Array, tuple[Array, list[Array]]]:
    models = [m.model.with_rough_slopes() for m in problem.measurements]
    problem = eqx.tree_at(lambda p: [m.model for m in p.measurements], problem, models)

    def twice(point: Array) -> tuple[Array, tuple[Array, list[Array]]]:
        residuals, curves = problem.residuals(point)
        return residuals, (residuals, curves)

    return jax.jacfwd(twice, has_aux=True)(point)
