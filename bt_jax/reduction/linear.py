"""A linear rate's curves over whole ranges of parameters, from one basis.

The operator is a weighted sum of a few terms, so each is projected once and a curve then costs no
solve on the grid. The basis grows greedily. Each round solves in full at a point that the basis
has not seen, and takes in that solution only if the reduced curve there misses the tolerance.
"""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bt_jax.core.feed import Feed
from bt_jax.core.model import Model, Progress
from bt_jax.core.parameters import Ranges
from bt_jax.core.solution import Solution, Status, distance
from bt_jax.reduction.base import (
    CHECKS,
    ReducedModel,
    has_room,
    trial_points,
    weights_in_seconds,
)
from bt_jax.runtime.compiling import jit, shelved
from bt_jax.solvers.projection.growth import (
    TIGHTEST,
    capacity_for,
    doubtful_moment,
    grow,
    overshoots,
    step_responses,
)
from bt_jax.solvers.projection.solution import linear_problem
from bt_jax.solvers.projection.subspace import Basis, Linear, Projected, combine
from bt_jax.transport.physics import Physics

if TYPE_CHECKING:
    from bt_jax.transport.pore import PoreModel

_SNAPSHOTS = 24
_BYTES_A_CELL = 3000  # besides the shared basis and that of a solve


class ReducedLinearModel(ReducedModel):
    """The projected terms, and the `mixing` of the operator's weights into theirs."""

    terms: Projected
    mixing: Array

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        projected = _assemble(self.terms, self.mixing @ weights_in_seconds(parameters, self.length))
        curve, imbalance = projected.curve(self.feed, times)
        rings = overshoots(curve, self.feed, self.tolerance)
        status = jnp.where(rings, Status.OVERSHOOT, Status.OK)
        counts = {
            "basis": jnp.count_nonzero(jnp.diag(projected.mass)),
            "full_solves": self.full_solves,
        }
        return Solution(curve, status, self.error, counts, imbalance)


class _Library(NamedTuple):
    """The shared basis, and the operator's terms projected on it."""

    basis: Basis
    terms: Projected


def reduce_linear(
    model: "PoreModel", ranges: Ranges, times: Array, max_solves: int, progress: Progress
) -> Model:
    """A reduced `model` that meets its tolerance; or `model`, if `max_solves` do not get there."""
    physics, feed, tolerance = model.physics, model.feed, float(model.tolerance)
    cells = physics.domain.grid.size
    if not has_room(cells, _BYTES_A_CELL + 8 * capacity_for(cells)):
        return model
    points = [
        model.admit(point, times)[0] for point in trial_points(ranges, max(36, 16 * len(ranges)))
    ]
    weights = np.array([weights_in_seconds(point, physics.length) for point in points])
    term_rows, mixing = _independent_terms(weights)
    coefficients = weights @ mixing.T
    terms = _terms(physics, model.parameters, jnp.asarray(term_rows))
    library = _start(terms, capacity_for(cells))

    def trimmed() -> Projected:
        size = min(-(-int(library.basis.size) // 32) * 32, len(library.basis.vectors))
        return jax.vmap(lambda term: term.leading(size))(library.terms)

    def miss(index: int, exact: Array) -> float:
        return float(distance(exact, _curve(trimmed(), coefficients[index], feed, times)))

    tight = np.asarray(max(tolerance / 12, TIGHTEST))
    curves = np.zeros((len(points), len(times)))
    unseen = list(range(len(points)))
    passed: list[float] = []
    for solves in range(1, min(max_solves, len(points)) + 1):
        # Try the most doubtful points first, then some from anywhere.
        index = unseen.pop(0 if len(passed) < CHECKS - 2 else len(unseen) // 2)
        exact, sound, snapshots = _solve(physics, points[index], feed, times, tight, curves[index])
        progress("Building a reduced model", solves, solves + CHECKS - len(passed))
        if not sound:
            break
        if (error := miss(index, exact)) <= tolerance / 3:
            passed.append(error)
            if len(passed) < CHECKS:
                continue
            progress("Building a reduced model", solves, solves)
            own = {"terms": trimmed(), "mixing": jnp.asarray(mixing)}
            return ReducedLinearModel.of(model, ranges, times, **own).checked(passed, solves)
        passed = []
        for pair in _missing_modes(library.basis, snapshots):
            if library.basis.size == len(library.basis.vectors):
                return model
            library = _extended(terms, library, pair)
            if miss(index, exact) <= tolerance / 8:
                break
        # Where the new vectors changed the curve most, it is most in doubt.
        projected, before = trimmed(), curves.copy()
        for k in unseen:
            curves[k] = _curve(projected, coefficients[k], feed, times)
        doubt = np.nan_to_num(distance(*jax.device_put((curves, before))), nan=np.inf)
        unseen.sort(key=lambda k: -doubt[k])
    return model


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
def _terms(physics: Physics, parameters: dict[str, Array], rows: Array) -> tuple[Linear, ...]:
    if not parameters["activity"].ndim:
        parameters = parameters | {"activity": jnp.ones(())}
    return tuple(Linear.of(physics.operator(parameters, row)) for row in rows)


def _assemble(terms: Projected, coefficients: Array) -> Projected:
    projected = combine(coefficients, terms)
    return projected._replace(
        readouts=projected.readouts.at[1].set(terms.readouts[0, 1])
    )  # one probe


@jit
def _curve(terms: Projected, coefficients: Array, feed: Feed, times: Array) -> Array:
    return _assemble(terms, coefficients).curve(feed, times)[0]


@jit
def _start(terms: tuple[Linear, ...], capacity: int) -> _Library:
    parts = [Projected.uniform(term, capacity) for term in terms]
    basis = Basis.uniform(len(terms[0].capacity), capacity)
    return _Library(basis, jax.tree.map(lambda *each: jnp.stack(each), *parts))


@partial(jit, donate="all-except-first")
def _extended(terms: tuple[Linear, ...], library: _Library, pair: Array) -> _Library:
    basis = library.basis.extended(pair)
    parts = [
        jax.tree.map(lambda x, k=k: x[k], library.terms).extended(term, basis)
        for k, term in enumerate(terms)
    ]
    return _Library(basis, jax.tree.map(lambda *each: jnp.stack(each), *parts))


@shelved
def _solve(
    physics: Physics,
    parameters: dict[str, Array],
    feed: Feed,
    times: Array,
    tolerance: Array,
    guess: Array,
) -> tuple[Array, Array, Array]:
    """The full curve, whether it is sound, and (2, count, cells) fields and adjoints.

    They are taken mostly at the times where the reduced model's `guess` misses.
    """
    basis, projected, curve, _, error, _ = grow(
        linear_problem(physics, parameters), feed, times, tolerance
    )

    def read(p: Projected) -> Array:
        spans = jnp.stack(2 * [jnp.eye(len(p.mass))])
        miss = jnp.sqrt(abs(curve - guess))  # the root leaves some snapshots for lesser misses
        states = lax.map(
            lambda turn: step_responses(p, spans, doubtful_moment(turn, feed, times, miss))[::2],
            jnp.arange(_SNAPSHOTS),
        )
        return jnp.pad(states, ((0, 0), (0, 0), (0, len(basis.vectors) - len(p.mass))))

    states = projected.sized(basis.size, read)
    sound = (error <= tolerance) & ~overshoots(curve, feed, tolerance)
    return curve, sound, lax.map(basis.fields, states.swapaxes(0, 1))


@jit
def _missing_modes(basis: Basis, snapshots: Array) -> Array:
    """What the basis lacks, as pairs of a field's and an adjoint's mode, largest first."""

    def modes(fields: Array) -> Array:
        fields /= jnp.linalg.norm(fields, axis=1, keepdims=True) + 1e-300
        lacking = fields - basis.fields(basis.coordinates(fields))
        found = jnp.linalg.eigh(lacking @ lacking.T)[1].T[::-1] @ lacking
        return found / (abs(found).max(axis=1, keepdims=True) + 1e-300)

    return lax.map(modes, snapshots).swapaxes(0, 1)
