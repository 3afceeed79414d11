"""Bounded least squares on autodiff Jacobians, with as few calls of the model as possible."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
import scipy
from jax import Array

from bt_jax.core.errors import SolveError
from bt_jax.core.model import Progress
from bt_jax.core.solution import SMALLEST_CURVE
from bt_jax.inverse.noise import neighbours, patterned
from bt_jax.inverse.problem import Problem
from bt_jax.runtime.compiling import shelved

_MOST_STARTS = 16
_MOST_CALLS = 300  # for one descent
_SETTLED = 0.01  # standard errors that a further step may still be worth
_RESOLUTION = 1e-7  # of a range: ends a descent on data without noise
_EXACT = 1e-6  # of the curves' variation: a cost that is the solver's error, not a misfit
_CLOSE = 0.05  # of the curves' variation: a cost that no other basin is likely to beat
_SAME = 1e-3  # of a range: minima this near are one
_LEVEL = 0.2  # of the readings: the least spread, so that a drift is no misfit of a flat curve
_KNEE = 0.1  # of the curves' spread: the effect up to which a parameter from zero acts linearly
_TOO_COARSE = 100  # times that value: a linear stretch so long is searched in the logarithm
_SINGULAR = 1e-14  # of the largest singular value: rounding


@dataclass(frozen=True)
class Trial:
    """The model at one point. `cost` is the sum of squared residuals; infinite after a failure."""

    point: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray
    curves: list[np.ndarray]
    cost: float

    @cached_property
    def pseudo_inverse(self) -> np.ndarray:
        """Of the Jacobian. A direction that the curves ignore is huge, never dropped."""
        left, singular, directions = np.linalg.svd(self.jacobian, full_matrices=False)
        return directions.T / np.maximum(singular, max(_SINGULAR * singular[0], 1e-50)) @ left.T

    @property
    def unit_covariance(self) -> np.ndarray:
        """(JᵀJ)⁻¹: the covariance of the point, were the residuals white and of variance 1."""
        return self.pseudo_inverse @ self.pseudo_inverse.T


class Search:
    """Evaluates a problem, never twice at one point, and descends on it."""

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self.problem = problem
        self.progress = progress
        self.trials: dict[bytes, Trial] = {}
        self.calls = 0

    def at(self, point: np.ndarray) -> Trial:
        """The residuals and their Jacobian, from one pass through the model."""
        point = (point + 1) - 1  # as the optimiser will round it
        key = point.tobytes()
        if key not in self.trials:
            self.trials[key] = self._evaluate(point)
        return self.trials[key]

    def _evaluate(self, point: np.ndarray) -> Trial:
        """Each curve that is not finite moves on to its model's next solver, while there is one."""
        queues = [
            list(m.model.alternatives(m.model.parameters | m.physical(given)))
            for m, given in self.problem.experiments(point)
        ]
        while True:
            problem = self.problem.with_models([queue[0].anonymous() for queue in queues])
            jacobian, (residuals, curves) = jax.device_get(_linearise(problem, point))
            self.calls += 1
            finite = np.isfinite(residuals) & np.isfinite(jacobian).all(axis=1)
            if finite.all():
                return Trial(point, residuals, jacobian, curves, float(residuals @ residuals))
            for queue, rows in zip(queues, problem.rows, strict=True):
                if not finite[rows].all():
                    del queue[0]
            if not all(queues):
                return Trial(point, residuals * np.nan, jacobian, curves, np.inf)

    @property
    def best(self) -> Trial:
        return min(self.trials.values(), key=lambda trial: trial.cost)

    @cached_property
    def variation(self) -> float:
        """The cost of fitting each curve with a constant."""
        return sum(m.times.size * np.var(m.weigh(m.values)) for m in self.problem.measurements)

    @cached_property
    def signal(self) -> float:
        """The `variation`, or for flat curves the cost of missing a share of their level."""
        level = np.concatenate(
            [
                (abs(m.values) + SMALLEST_CURVE) * m.weights(m.values)
                for m in self.problem.measurements
            ]
        )
        return max(self.variation, _LEVEL**2 * level @ level)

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

    def locate(self, start: np.ndarray, starts: int | None) -> list[Trial]:
        """As `minimise`, in coordinates that resolve each range from zero at the data's scale."""
        values = self.problem.values_at(start)
        if self._rescale([start]):
            start = self.problem.point_at(values)
        minima = self.minimise(start, starts)
        # The scale depends on the other parameters, which are known only now, if at all.
        probes, values = [minima[0].point], self.problem.values_at(minima[0].point)
        if minima[0].cost > _CLOSE * self.variation and self.misfits(minima[0]):
            probes += [_spread(start.size, index) for index in range(1, _MOST_STARTS)]
        if self._rescale(probes):
            return self.minimise(self.problem.point_at(values), starts)
        return minima

    def _rescale(self, points: list[np.ndarray]) -> bool:
        """Lower the knee of each range from zero to where its parameter starts to matter, judged by
        the steepest slope at zero beside `points`. Returns whether the coordinates changed."""
        problem = self.problem
        from_zero = problem.low == 0
        if not from_zero.any():
            return False
        # Each alone and all together: one may act only beside another, or be hidden by it.
        zeroed = [*np.eye(from_zero.size, dtype=bool)[from_zero], from_zero]
        steepest = np.zeros(from_zero.size)
        for point, mask in itertools.product(points, zeroed):
            if (trial := self.at(np.where(mask, 0.0, point))).cost < np.inf:
                slopes = np.linalg.norm(trial.jacobian, axis=0) / problem.slopes_at(trial.point)
                steepest = np.maximum(steepest, slopes * mask)
        with np.errstate(divide="ignore"):
            knee = _KNEE * np.sqrt(self.signal) / steepest
        coarse = np.minimum(problem.knee, problem.high) > _TOO_COARSE * knee
        if coarse.any():
            self.problem, self.trials = problem.with_knee(np.where(coarse, knee, problem.knee)), {}
        return bool(coarse.any())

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
            twice = len(minima) > 1 and abs(minima[0].point - minima[1].point).max() < _SAME
            close = minima[0].cost < _CLOSE * self.variation
            if starts is None and ((twice and close) or not self.misfits(minima[0])):
                break
        self.progress("Fitting", done + 1, done + 1)
        if not minima:
            raise SolveError(
                f"The fit did not converge from any of {count} starts. Check that the model "
                "solves at the start, and narrow the ranges or free fewer parameters."
            )
        return minima

    def exact(self, trial: Trial) -> bool:
        """Whether the residuals are too small for a pattern in them to mean anything."""
        return bool(trial.cost <= _EXACT * self.variation)

    def misfits(self, trial: Trial) -> bool:
        """Whether the residuals form a pattern, and are not negligible."""
        before, after = (trial.residuals[i] for i in neighbours(self.problem, trial.residuals))
        return not self.exact(trial) and patterned(trial.residuals, before @ after)


def _spread(dimensions: int, index: int) -> np.ndarray:
    """One of a sequence of points that fill the cube evenly."""
    return scipy.stats.qmc.Halton(dimensions, rng=0).random(index)[-1]


@shelved
def _linearise(problem: Problem, point: Array) -> tuple[Array, tuple[Array, list[Array]]]:
    problem = problem.with_models([m.model.with_rough_slopes() for m in problem.measurements])

    def twice(point: Array) -> tuple[Array, tuple[Array, list[Array]]]:
        residuals, curves = problem.residuals(point)
        return residuals, (residuals, curves)

    return jax.jacfwd(twice, has_aux=True)(point)
