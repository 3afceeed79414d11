"""Measure residuals against the readings, species by species."""

from functools import cached_property

import numpy as np

from bt_jax.core.solution import SMALLEST_CURVE
from bt_jax.inverse.noise import lagged_products, patterned
from bt_jax.inverse.problem import Problem
from bt_jax.inverse.trial import Trial

_EXACT = 1e-6  # of the curves' variation: a cost that is the solver's error, not a misfit
_CLOSE = 0.05  # of the curves' variation: a cost that no other basin is likely to beat
_LEVEL = 0.2  # of the readings: the least spread, so that a drift is no misfit of a flat curve
_GUESSED_NOISE = 0.03  # of a species' spread: its weight until the residuals show its noise
_LEAST_NOISE = 1e-6  # of that spread: a solver's error, which must not outweigh all else


class Yardstick:
    """The size of a problem's readings, and how good a trial is beside it.

    Among several species, each of unknown noise is weighed by the level that its residuals show.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.species, known = problem.species, problem.noise_known
        self.known = any(known.values())
        several = len(self.species) > 1
        self.balanced = [rows for n, rows in self.species.items() if several and not known[n]]
        self.guess = np.ones(self.signal.size)
        for rows in self.balanced:
            self.guess[rows] = _GUESSED_NOISE * np.sqrt(self.signal[rows].mean())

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

    def levels(self, trial: Trial) -> np.ndarray:
        """The noise levels that a minimum shows, for each residual; 1 where none is needed."""
        levels = self.guess.copy()
        for rows in self.balanced:
            least = _LEAST_NOISE * np.sqrt(self.variation[rows].mean() or self.signal[rows[0]])
            levels[rows] = max(self.deviation(trial, rows), least)
        return levels

    def deviance(self, trial: Trial) -> float:
        """What ranks minima that differ in their noise levels: the cost, if they cannot differ."""
        squares = (trial.residuals * trial.levels) ** 2
        for rows in self.balanced:
            squares[rows] = np.log(squares[rows].mean() + np.finfo(float).tiny)
        return float(squares.sum())

    def close(self, trial: Trial) -> bool:
        """Whether no other basin is likely to fit better."""
        return trial.weighed(self.guess).cost < _CLOSE * np.sum(self.variation / self.guess**2)

    def exact(self, trial: Trial, species: str) -> bool:
        """Whether a species' residuals are too small for a pattern in them to mean anything."""
        rows = self.species[species]
        residuals = (trial.residuals * trial.levels)[rows]
        return bool(residuals @ residuals <= _EXACT * self.variation[rows].sum())

    def misfits(self, trial: Trial) -> list[str]:
        """The species whose residuals form a pattern, and are not negligible."""
        products = lagged_products(self.problem, trial.residuals)
        return [
            name
            for name, rows in self.species.items()
            if not self.exact(trial, name)
            and patterned(trial.residuals[rows], products[rows].sum())
        ]
