"""Any rate's curves over whole ranges of parameters, from the fields of a few full solves.

The basis is the proper orthogonal decomposition of those fields. As for a linear rate, each round
solves in full at an unseen point, and learns from it only if the reduced curve there misses.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from bt_jax.chemistry.rates import Rate
from bt_jax.core.feed import Feed
from bt_jax.core.model import Model, Progress
from bt_jax.core.parameters import Ranges
from bt_jax.core.solution import SMALLEST_CURVE, Solution, Status, distance
from bt_jax.reduction.base import (
    CHECKS,
    ReducedModel,
    has_room,
    trial_points,
    weights_in_seconds,
)
from bt_jax.reduction.hyper import Galerkin, ReducedSystem, Views, project
from bt_jax.runtime.compiling import jit
from bt_jax.runtime.threads import side_by_side
from bt_jax.solvers.operator import Operator
from bt_jax.solvers.stepping.stepper import march, step_tolerance
from bt_jax.transport.physics import Physics, Weights

if TYPE_CHECKING:
    from bt_jax.transport.pore import PoreModel

_BYTES_A_CELL = 10_000  # with a full basis
_MAX_MODES = 256
_SNAPSHOTS = 40


class ReducedNonlinearModel(ReducedModel):
    """The projected terms, which the time-stepper advances."""

    terms: Galerkin
    views: Views
    rate: Rate = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        weights = weights_in_seconds(parameters, self.length)
        matrices = jax.tree.map(lambda term: jnp.tensordot(weights, term, axes=1), self.terms)
        local = step_tolerance(self.tolerance / 2)
        system = ReducedSystem(local, matrices, self.views, parameters, self.rate)
        end, _ = march(system, jnp.zeros_like(matrices.source), self.feed, times, self.max_steps)
        counts = {
            "basis": jnp.count_nonzero(jnp.diag(matrices.mass)),
            "full_solves": self.full_solves,
            "steps": end.counts["steps"],
        }
        return Solution(end.curve, end.status, self.error, counts)


def reduce_nonlinear(
    model: "PoreModel", ranges: Ranges, times: Array, max_solves: int, progress: Progress
) -> Model:
    """A reduced `model` that meets its tolerance; or `model`, if `max_solves` do not get there."""
    physics, tolerance = model.physics, float(model.tolerance)
    reacting = np.flatnonzero(np.asarray(physics.washcoat))
    if not (
        has_room(physics.domain.grid.size, _BYTES_A_CELL) and len(reacting) and times.max() > 0
    ):
        return model
    exact_model = model.with_tolerance(tolerance / 3)
    uniform = not model.parameters["activity"].ndim  # then it is in the weights
    unit = model.parameters | ({"activity": jnp.ones(())} if uniform else {})
    terms = [_operator(physics, unit, row) for row in jnp.eye(len(Weights._fields))]
    moments = jnp.asarray(_moments(model.feed, np.asarray(times)))

    def built(basis: np.ndarray, rate_modes: np.ndarray) -> ReducedNonlinearModel:
        projected, views = project(terms, basis, reacting, rate_modes)
        settings = {"rate": model.rate, "max_steps": model.max_steps}
        return ReducedNonlinearModel.of(
            model, ranges, times, terms=projected, views=views, **settings
        )

    def miss(reduced: Model, point: dict[str, float], exact: Array) -> float:
        curve = reduced.solve(point, times, throw=False).curve
        return float(np.nan_to_num(distance(exact, curve), nan=np.inf))

    def in_full(point: dict[str, float]) -> tuple[dict[str, float], Solution, Array]:
        solution, snapshots = exact_model.stepped(model.admit(point, times)[0], times, moments)
        return point, solution, snapshots

    def solved() -> Iterator[tuple[dict[str, float], Solution, Array]]:
        """Side by side, as many at a time as are sure to be needed."""
        waiting = _in_turn(ranges)[:max_solves]
        while waiting:
            count = max(1, CHECKS - len(passed))
            yield from side_by_side(in_full, waiting[:count], model.at_once)
            waiting = waiting[count:]

    fields, rates = (_Modes(n, tolerance / 1000) for n in (physics.domain.grid.size, len(reacting)))
    passed: list[float] = []
    reduced, cut = None, tolerance
    for solves, (point, solution, snapshots) in enumerate(solved(), start=1):
        progress("Building a reduced model", solves, solves + max(1, CHECKS - len(passed)))
        if solution.status != Status.OK:
            break
        if reduced and (error := miss(reduced, point, solution.curve)) <= tolerance / 2:
            passed.append(error)
            if len(passed) < CHECKS or solves <= 2 ** len(ranges) + 1:  # every corner, and inside
                continue
            progress("Building a reduced model", solves, solves)
            return reduced.checked(passed, solves)
        passed = []
        # A field's errors matter in proportion to the curve.
        size = max(float(jnp.sqrt(jnp.mean(solution.curve**2))), SMALLEST_CURVE)
        fields.add(np.asarray(snapshots) / size)
        reacted = model.rate(abs(snapshots[:, reacting]), model.admit(point, times)[0])
        rates.add(np.asarray(reacted) / size)
        for _ in range(4):
            basis = fields.above(cut)
            if len(basis) > _MAX_MODES:
                return model
            reduced = built(basis, rates.above(cut))
            if miss(reduced, point, solution.curve) <= tolerance / 4:
                break
            cut /= 4
        else:  # as where the limiter acts, which the projection leaves out
            return model
    return model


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


def _in_turn(ranges: Ranges) -> list[dict[str, float]]:
    """The trial points with the corners first: between them, little is left to learn."""
    centre, *others = trial_points(ranges)
    corners = 2 ** len(ranges)
    return [*others[:corners], centre, *others[corners:]]


def _moments(feed: Feed, times: np.ndarray) -> np.ndarray:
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
def _operator(physics: Physics, parameters: dict[str, Array], weights: Array) -> Operator:
    return physics.operator(parameters, weights)
