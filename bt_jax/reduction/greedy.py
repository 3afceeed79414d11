"""The weak greedy search for a reduced basis, for any reductor.

It solves in full where the reduced model doubts its own curve, and learns from that. It ends by
checking curves that the model does not doubt against full solves.
"""

import abc
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from bt_jax.core.feed import Feed
from bt_jax.core.model import Model, Progress
from bt_jax.core.parameters import Limits, Ranges
from bt_jax.core.solution import Solution, Status, distance
from bt_jax.reduction.model import Approximation, ReducedModel
from bt_jax.runtime import machine
from bt_jax.runtime.compiling import jit
from bt_jax.runtime.threads import side_by_side
from bt_jax.solvers.equations import AffineEquations, Operator
from bt_jax.solvers.stepping.solver import TimeSteps

_CHECKS = 6  # full solves in a row that must confirm the reduced model's estimates
_MARGIN = 0.6  # of its estimate: a checked curve that errs more is learnt from
_TRIALS_AN_AXIS = 24
_CURVES_AN_AXIS = 10  # about the full solves that a build takes, and as many to start with
_USEFUL = 0.5  # the share of the trial points that a model must pass if it can grow no more
_NEAR_ZERO = 1e-5  # of its top: where the logarithm of a range from zero starts
_PROGRAM_BYTES = 1.5e9


class Reductor(abc.ABC):
    """Builds approximations of a list of operators from full solutions."""

    def __init__(
        self, equations: AffineEquations, feed: Feed, times: Array, steps: TimeSteps
    ) -> None:
        self.equations, self.feed, self.times, self.steps = equations, feed, times, steps
        self.tolerance = float(steps.tolerance)

    def suits(self, parameters: dict[str, Array]) -> bool:
        """Whether its estimates of error can be trusted around these parameters."""
        return True

    @abc.abstractmethod
    def bytes_needed(self, cells: int, unknowns: int) -> float:
        """The most memory that a build takes."""

    @abc.abstractmethod
    def start(self, terms: list[Operator]) -> None:
        """Begin with no knowledge of these terms' solutions."""

    @abc.abstractmethod
    def solve(self, parameters: dict[str, Array], weights: np.ndarray) -> tuple[Array, Any]:
        """The full curve, NaN if it failed; and the snapshots that `learn` needs."""

    @abc.abstractmethod
    def learn(
        self, parameters: dict[str, Array], weights: np.ndarray, curve: Array, snapshots: Any
    ) -> bool:
        """Take in a full solution. False if the basis can hold no more."""

    @abc.abstractmethod
    def approximations(self) -> tuple[Approximation, Approximation]:
        """On the whole basis, and without its least important part."""


def reduce(
    model: Any, reductor: Reductor, ranges: Ranges, times: Array, count: int, progress: Progress
) -> Model:
    """A reduced `model`; or `model`, where that is the cheaper way to `count` curves.

    The model must have `equations`, `feed` and `tolerance`.
    """
    if not (ranges and times.max() > 0 and count >= _CURVES_AN_AXIS * (1 + len(ranges))):
        return model
    operator = jax.eval_shape(model.equations.operator, model.formulas(model.parameters))
    needed = reductor.bytes_needed(operator.transport.cells, operator.capacity.size)
    if _PROGRAM_BYTES + needed > machine.memory():
        return model
    trials = trial_points(ranges, _TRIALS_AN_AXIS * (1 + len(ranges)))
    search = _Search(model, reductor, ranges, times, trials, progress)
    return search.run(max_solves=count // 2) or model


class _Search:
    """The state of one build. Trial points go by their index."""

    def __init__(
        self,
        model: Any,
        reductor: Reductor,
        ranges: Ranges,
        times: Array,
        trials: list[dict[str, float]],
        progress: Progress,
    ) -> None:
        self.model, self.reductor, self.ranges, self.times = model, reductor, ranges, times
        self.trials, self.progress, self.places = trials, progress, _places(trials)
        self.solved: list[int] = []
        self.points = [model.formulas(model.admit(trial, times)[0]) for trial in trials]
        weights = np.array([_weights(model.equations, point) for point in self.points])
        self.rows, self.mixing = _independent_terms(weights)
        self.weights = weights @ self.mixing.T
        self.unseen = [k for k, p in enumerate(self.points) if not model.equations.limiting(p)]
        self.reduced: ReducedModel | None = None
        self.growing = True

    @property
    def solves(self) -> int:
        return len(self.solved)

    def run(self, max_solves: int) -> ReducedModel | None:
        if len(self.unseen) < _USEFUL * len(self.trials):
            return None
        if not all(map(self.reductor.suits, self.points)):
            return None
        equations, parameters = self.model.equations, self.points[0]
        self.reductor.start([_term(equations, row, parameters) for row in self.rows])
        doubted = 0
        for index in list(self.unseen):
            if self._passing(index):
                continue
            if self.growing and self.solves < max_solves - _CHECKS:
                self._learn(*next(self._solved([index])))
            elif (doubted := doubted + 1) > (1 - _USEFUL) * len(self.trials):
                return None
        while self.reduced and self.solves + _CHECKS <= max_solves:
            if (confirmed := self._check()) is None:
                break
            if confirmed:
                self.progress("Building a reduced model", self.solves, self.solves)
                return self.reduced.replaced(full_solves=jnp.asarray(self.solves))
        return None

    def _check(self) -> bool | None:
        """Whether unseen curves are as good as estimated; None if that cannot be had.

        The two approximations may share an error far from all solved points, so it looks there.
        """
        chosen: dict[int, Solution] = {}
        left, solved = set(self.unseen), list(self.solved)
        while left and len(chosen) < _CHECKS:
            gaps = scipy.spatial.distance.cdist(self.places, self.places[solved]).min(axis=1)
            left.remove(index := max(left, key=gaps.item))
            if found := self._passing(index):
                chosen[index] = found
                solved.append(index)
        if len(chosen) < _CHECKS:
            return None
        confirmed = True
        for index, exact, snapshots in self._solved(list(chosen)):
            error = distance(exact, chosen[index].curve)
            if self.growing and not error <= _MARGIN * chosen[index].error:
                self._learn(index, exact, snapshots)
                confirmed = False
            elif not error <= self.model.tolerance:
                return None
        return confirmed

    def _passing(self, index: int) -> Solution | None:
        """The reduced solution, if it passes its own check."""
        found = self.reduced and self.reduced.solve(self.trials[index], self.times, throw=False)
        return found if found and found.status == Status.OK else None

    def _solved(self, indices: list[int]) -> Iterator[tuple[int, Array, Any]]:
        def solve(index: int) -> tuple[int, Array, Any]:
            return index, *self.reductor.solve(self.points[index], self.weights[index])

        for found in side_by_side(solve, indices, min(self.model.at_once, len(indices))):
            self.unseen.remove(found[0])
            self.solved.append(found[0])
            self.progress("Building a reduced model", self.solves, self.solves + _CHECKS)
            yield found

    def _learn(self, index: int, curve: Array, snapshots: Any) -> None:
        if not (self.growing and np.isfinite(curve).all()):
            return
        self.growing = self.reductor.learn(
            self.points[index], self.weights[index], curve, snapshots
        )
        model = self.model
        numbers = {name: value for name, value in model.parameters.items() if not value.ndim}
        spans = {name: (value, value) for name, value in numbers.items()} | dict(self.ranges)
        self.reduced = ReducedModel(
            numbers,
            model,
            *self.reductor.approximations(),
            mixing=jnp.asarray(self.mixing),
            full_solves=jnp.asarray(0),
            bounds=tuple((name, Limits(float(a), float(b))) for name, (a, b) in spans.items()),
            last_time=float(self.times.max()),
        )


def trial_points(ranges: Ranges, count: int) -> list[dict[str, float]]:
    """The corners, the centre, then a spread that leans to the edges, where errors are largest.

    Every other point is spread in the logarithm, so that both ends of a wide range are tried.
    """
    low, high = np.array(list(ranges.values()), dtype=float).T
    spread = (1 - np.cos(np.pi * scipy.stats.qmc.Halton(len(low), seed=0).random(count))) / 2
    corners = list(itertools.product((0, 1), repeat=len(low)))
    shares = np.vstack([corners, np.full(len(low), 0.5), spread])
    points = low + shares * (high - low)
    least = np.where(low > 0, low, _NEAR_ZERO * high)
    positive = (low >= 0) & (shares > 0)
    positive[1::2] = False
    points[positive] = (least * abs(high / least) ** shares)[positive]
    return [dict(zip(ranges, map(float, row), strict=True)) for row in np.clip(points, low, high)]


def _places(trials: list[dict[str, float]]) -> np.ndarray:
    """Coordinates in which distances compare: the logarithms, from near zero at the least."""
    values = np.array([list(trial.values()) for trial in trials])
    return np.arcsinh(values / (_NEAR_ZERO * abs(values).max(axis=0)))


def _independent_terms(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge terms whose weights keep their ratio: `weights = (weights @ mixing.T) @ rows`."""
    scale = weights.max(axis=0)
    shapes = np.divide(weights, scale, out=np.zeros_like(weights), where=scale > 0)
    leader = (
        np.isclose(shapes[:, :, None], shapes[:, None, :], rtol=1e-12, atol=0)
        .all(axis=0)
        .argmax(axis=0)
    )
    leaders = np.unique(leader[scale > 0])
    return (leader == leaders[:, None]) * scale, np.eye(len(scale))[leaders] / scale[leaders, None]


@jit
def _weights(equations: AffineEquations, parameters: dict[str, Array]) -> Array:
    return equations.weights(parameters)


@jit
def _term(equations: AffineEquations, weights: Array, parameters: dict[str, Array]) -> Operator:
    return equations.combined(weights, parameters)
