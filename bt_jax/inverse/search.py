"""Bounded least squares on autodiff Jacobians, with as few calls of the model as possible."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np
import scipy
from jax import Array

from bt_jax.core.errors import SolveError
from bt_jax.core.model import Progress
from bt_jax.core.solution import SMALLEST_CURVE
from bt_jax.inverse.noise import lagged_products, patterned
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
_GUESSED_NOISE = 0.03  # of a species' spread: its weight until the residuals show its noise
_LEAST_NOISE = 1e-6  # of that spread: a solver's error, which must not outweigh all else
_BALANCED = 0.02  # a change of the noise levels that moves no result by 0.05 standard errors
_MOST_ROUNDS = 50  # of such changes


@dataclass(frozen=True)
class Trial:
    """The model at one point. `cost` is the sum of squared residuals; infinite after a failure.

    The residuals are the problem's over `levels`, which weigh species of unknown noise.
    """

    point: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray
    curves: list[np.ndarray]
    cost: float
    levels: np.ndarray | float = 1.0

    def weighed(self, levels: np.ndarray) -> Self:
        """This trial at other noise levels, one for each residual."""
        factor = self.levels / levels
        residuals, jacobian = self.residuals * factor, self.jacobian * factor[:, None]
        cost = float(residuals @ residuals) if self.cost < np.inf else np.inf
        return replace(self, residuals=residuals, jacobian=jacobian, cost=cost, levels=levels)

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
    """Evaluates a problem, never twice at one point, and descends on it.

    Among several species, each of unknown noise is weighed by the level that its residuals show.
    """

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self.problem = problem
        self.progress = progress
        self.trials: dict[bytes, Trial] = {}
        self.calls = 0
        self.species, known = problem.species, problem.noise_known
        self.known = any(known.values())
        several = len(self.species) > 1
        self.balanced = [rows for n, rows in self.species.items() if several and not known[n]]
        self.guess = np.ones(self.signal.size)
        for rows in self.balanced:
            self.guess[rows] = _GUESSED_NOISE * np.sqrt(self.signal[rows].mean())
        self.levels = self.guess

    def at(self, point: np.ndarray) -> Trial:
        """The residuals and their Jacobian, from one pass through the model."""
        point = (point + 1) - 1  # as the optimiser will round it
        key = point.tobytes()
        if key not in self.trials:
            self.trials[key] = self._evaluate(point)
        return self.trials[key].weighed(self.levels)

    def _evaluate(self, point: np.ndarray) -> Trial:
        """An experiment that is not finite moves on to its model's next solver, if there is one."""
        problem, curves, most = self.problem, [], 1
        residuals = np.full(self.guess.size, np.nan)
        jacobian = np.zeros((residuals.size, point.size))
        for index, (m, given) in enumerate(problem.experiments(point)):
            (part, own), rows = problem.alone(index), problem.rows[index]
            solvers = m.model.alternatives(m.model.parameters | m.physical(given))
            for calls, model in enumerate(solvers, start=1):
                linear = _linearise(part.with_models([model.anonymous()]), point[own])
                slopes, (differences, (curve,)) = jax.device_get(linear)
                most = max(most, calls)
                if finite := np.isfinite(differences).all() and np.isfinite(slopes).all():
                    break
            if not finite:
                break
            residuals[rows], jacobian[rows, own] = differences, slopes
            curves.append(curve)
        self.calls += most
        if not finite:
            return Trial(point, residuals * np.nan, jacobian, curves, np.inf)
        return Trial(point, residuals, jacobian, curves, float(residuals @ residuals))

    @property
    def best(self) -> Trial:
        trials = (trial.weighed(self.levels) for trial in self.trials.values())
        return min(trials, key=lambda trial: trial.cost)

    @cached_property
    def variation(self) -> np.ndarray:
        """Each reading's share of the cost of fitting each curve with a constant, at level 1."""
        readings = np.concatenate([m.weigh(m.values) for m in self.problem.measurements])
        parts = [readings[series.rows] for series in self.problem.series]
        return np.concatenate([np.full(part.size, part.var()) for part in parts])

    @cached_property
    def signal(self) -> np.ndarray:
        """The `variation`, or for a flat species the cost of missing a share of its level."""
        level = np.concatenate(
            [
                (abs(m.values) + SMALLEST_CURVE * m.scale) * m.weights(m.values)
                for m in self.problem.measurements
            ]
        )
        signal = np.empty(level.size)
        for rows in self.species.values():
            signal[rows] = max(self.variation[rows].mean(), _LEVEL**2 * np.mean(level[rows] ** 2))
        return signal

    def variance(self, trial: Trial) -> float:
        """The variance of a weighted residual."""
        return 1.0 if self.known else trial.cost / self.problem.spare_points

    def deviation(self, trial: Trial, rows: np.ndarray) -> float:
        """The noise that some residuals show at a minimum, allowing for what the fit absorbs."""
        absorbed = np.sum(np.linalg.qr(trial.jacobian)[0][rows] ** 2)
        residuals = (trial.residuals * trial.levels)[rows]
        return float(np.sqrt(residuals @ residuals / max(rows.size - absorbed, 1)))

    def settle(self, start: np.ndarray) -> Trial | None:
        """The minimum downhill of `start` at the noise levels that it shows, if it is met."""
        for _ in range(_MOST_ROUNDS):
            trial, converged = self.descend(start)
            if not converged:
                break
            levels = self.levels.copy()
            for rows in self.balanced:
                least = _LEAST_NOISE * np.sqrt(self.variation[rows].mean() or self.signal[rows[0]])
                levels[rows] = max(self.deviation(trial, rows), least)
            if np.allclose(levels, self.levels, rtol=_BALANCED, atol=0):
                return trial
            start, self.levels = trial.point, levels
        return None

    def deviance(self, trial: Trial) -> float:
        """What ranks minima that differ in their noise levels: the cost, if they cannot differ."""
        squares = (trial.residuals * trial.levels) ** 2
        for rows in self.balanced:
            squares[rows] = np.log(squares[rows].mean() + np.finfo(float).tiny)
        return float(squares.sum())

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
        if not self._close(minima[0]) and self.misfits(minima[0]):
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
            if (trial := self.at(np.where(mask, 0.0, point)).weighed(self.guess)).cost < np.inf:
                slopes = np.linalg.norm(trial.jacobian, axis=0) / problem.slopes_at(trial.point)
                steepest = np.maximum(steepest, slopes * mask)
        with np.errstate(divide="ignore"):
            knee = _KNEE * np.sqrt(np.sum(self.signal / self.guess**2)) / steepest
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
            self.levels = self.guess
            if (trial := self.settle(_spread(start.size, done) if done else start)) is None:
                continue
            best, *others = minima = sorted([*minima, trial], key=self.deviance)
            twice = others and abs(best.point - others[0].point).max() < _SAME
            if starts is None and ((twice and self._close(best)) or not self.misfits(best)):
                break
        self.progress("Fitting", done + 1, done + 1)
        if not minima:
            raise SolveError(
                f"The fit did not converge from any of {count} starts. Check that the model "
                "solves at the start, and narrow the ranges or free fewer parameters."
            )
        self.levels = np.asarray(minima[0].levels)
        return minima

    def _close(self, trial: Trial) -> bool:
        return trial.weighed(self.guess).cost < _CLOSE * np.sum(self.variation / self.guess**2)

    def exact(self, trial: Trial, rows: np.ndarray) -> bool:
        """Whether some residuals are too small for a pattern in them to mean anything."""
        residuals = (trial.residuals * trial.levels)[rows]
        return bool(residuals @ residuals <= _EXACT * self.variation[rows].sum())

    def misfits(self, trial: Trial) -> list[str]:
        """The species whose residuals form a pattern, and are not negligible."""
        products = lagged_products(self.problem, trial.residuals)
        return [
            name
            for name, rows in self.species.items()
            if not self.exact(trial, rows)
            and patterned(trial.residuals[rows], products[rows].sum())
        ]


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
