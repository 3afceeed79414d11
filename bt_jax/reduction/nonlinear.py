"""The reductor for any rates: the proper orthogonal decomposition (POD) of full solutions."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from bt_jax.chemistry.kinetics import Kinetics
from bt_jax.core.feed import Feed
from bt_jax.core.solution import SMALLEST_CURVE, Status, distance
from bt_jax.reduction.greedy import Reductor
from bt_jax.reduction.hyper import SampledTerms, project
from bt_jax.reduction.model import Approximation
from bt_jax.runtime.compiling import jit
from bt_jax.solvers.equations import Operator

_BYTES_AN_UNKNOWN = 10_000  # with a full basis
_MAX_MODES = 256
_SNAPSHOTS = 40
_SOLVER = 1 / 3  # of the tolerance, for the time steps of full and reduced solves
_AIM = 1 / 4  # of the tolerance, for the coarse basis at a solved point
_FINER = 6.0  # the fine basis keeps singular values this many times smaller
_TRIES = 4  # each lowers the cut by `_FINER`


class NonlinearReductor(Reductor):
    """Keeps the modes of the fields and of the rates above a cut, which it lowers as needed."""

    def suits(self, parameters: dict[str, Array]) -> bool:
        """Cells that ignite between the solved points are missed by both nested bases."""
        kinetics = Kinetics(self.equations.reactions, parameters, SMALLEST_CURVE * self.tolerance)
        return not _may_ignite(kinetics, self.feed)

    def bytes_needed(self, cells: int, unknowns: int) -> float:
        return unknowns * _BYTES_AN_UNKNOWN

    def start(self, terms: list[Operator]) -> None:
        self.terms, self.cut = terms, self.tolerance
        self.steps = replace(self.steps, tolerance=_SOLVER * self.steps.tolerance)
        self.reacting = np.asarray(self.equations.reacting)
        self.instants = jnp.asarray(_instants(self.feed, np.asarray(self.times)))
        sizes = terms[0].capacity.size, len(self.reacting)
        self.fields, self.rates = (_Modes(size, self.tolerance / 1000) for size in sizes)

    def solve(self, parameters: dict[str, Array], weights: np.ndarray) -> tuple[Array, Array]:
        problem = self.equations, parameters, self.feed, self.times, self.instants
        solution, snapshots = self.steps.with_states(*problem)
        return solution.curve, snapshots

    def learn(
        self, parameters: dict[str, Array], weights: np.ndarray, curve: Array, snapshots: Array
    ) -> bool:
        # A field's errors matter in proportion to the curve.
        size = max(float(np.sqrt(np.mean(np.square(curve)))), SMALLEST_CURVE)
        self.fields.add(np.asarray(snapshots) / size)
        kinetics = Kinetics(self.equations.reactions, parameters, SMALLEST_CURVE * self.tolerance)
        self.rates.add(np.asarray(_rates(kinetics, snapshots, self.reacting)) / size)
        numbers = {name: value for name, value in parameters.items() if not value.ndim}
        for _ in range(_TRIES):
            self.coarse = self._above(self.cut)
            found = _curve(self.coarse, weights, numbers, self.feed, self.times)
            if len(self.fields.above(self.cut / _FINER)) > _MAX_MODES:
                return False
            if distance(curve, found) <= _AIM * self.tolerance:
                return True
            self.cut /= _FINER
        return False

    def approximations(self) -> tuple[Approximation, Approximation]:
        return self._above(self.cut / _FINER), self.coarse

    def _above(self, cut: float) -> SampledTerms:
        modes = self.fields.above(cut)[:_MAX_MODES], self.rates.above(cut)
        return project(self.terms, self.equations.reactions, self.reacting, *modes, self.steps)


class _Modes:
    """The singular values and vectors of all the fields added so far, down to RMS `least`."""

    def __init__(self, cells: int, least: float) -> None:
        self.vectors, self.values, self.least = np.zeros((0, cells)), np.zeros(0), least

    def add(self, fields: np.ndarray) -> None:
        """Only what is new in `fields` is factorised at full length."""
        known = fields @ self.vectors.T
        rest = fields - known @ self.vectors
        rest -= rest @ self.vectors.T @ self.vectors  # what rounding left
        new, triangle = scipy.linalg.qr(rest.T, mode="economic", overwrite_a=True)
        old = np.pad(np.diag(self.values), ((0, 0), (0, len(triangle))))
        stacked = np.vstack([old, np.hstack([known, triangle.T])])
        _, values, mixes = np.linalg.svd(stacked, full_matrices=False)
        kept = min(max(1, (values > self.least * len(new) ** 0.5).sum()), _MAX_MODES + 1)
        self.vectors, self.values = mixes[:kept] @ np.vstack([self.vectors, new.T]), values[:kept]

    def above(self, rms: float) -> np.ndarray:
        """The modes that add more than `rms` to the fields; at least one."""
        return self.vectors[: max(1, (self.values > rms * self.vectors.shape[1] ** 0.5).sum())]


def _instants(feed: Feed, times: np.ndarray) -> np.ndarray:
    """When to keep fields: evenly spread, and ever closer to the start and the largest jump."""
    last, knots = times.max(), np.asarray(feed.knots)
    jumps = np.abs(np.asarray(feed.jumps)) * (knots < last)
    starts = {0.0, *knots[np.argsort(-jumps)[: min(2, np.count_nonzero(jumps))]]}
    graded = [
        start + np.geomspace((times[times > start].min() - start) / 1000, last - start, _SNAPSHOTS)
        for start in sorted(starts)
    ]
    return np.minimum(np.concatenate([np.linspace(0, last, _SNAPSHOTS // 4), *graded]), last)


@jit
def _may_ignite(kinetics: Kinetics, feed: Feed) -> Array:
    return kinetics.may_ignite(feed.bounds[1][None])


@jit
def _rates(kinetics: Kinetics, snapshots: Array, reacting: Array) -> Array:
    """Each reaction's rate in each snapshot, as rows."""
    species = len(kinetics.reactions[0].stoichiometry)
    c = snapshots.reshape(len(snapshots), species, -1)[:, :, reacting]
    return jax.vmap(kinetics.rates)(c).reshape(-1, len(reacting))


@jit
def _curve(
    terms: SampledTerms, weights: Array, parameters: dict[str, Array], feed: Feed, times: Array
) -> Array:
    solution = terms.solve(weights, parameters, feed, times)
    return jnp.where(solution.status == Status.OK, solution.curve, jnp.nan)
