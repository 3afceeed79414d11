"""A linear rate's curves over whole ranges of parameters, from one basis.

The operator is a weighted sum of a few terms, so each is projected once and a curve then costs no
solve on the grid. The basis grows greedily. Each round solves in full at a point that the basis
has not seen, and takes in that solution only if the reduced curve there misses the tolerance.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bt_jax.model import Limits, Model, Progress, Ranges, Solution, Status
from bt_jax.transport.feed import Feed
from bt_jax.transport.linear import linear_problem
from bt_jax.transport.physics import Physics, term_weights
from bt_jax.transport.projection import (
    TIGHTEST,
    capacity_for,
    distance,
    grow,
    moment,
    step_responses,
)
from bt_jax.transport.subspace import Basis, Linear, Projected, combine

CHECKS = 6
"""A reduced model is done once this many unseen points in a row have met the tolerance."""

_SNAPSHOTS = 16


class ReducedModel(Model):
    """Stands in for a `PoreModel` within `ranges`, at the times that it was built for.

    Attributes:
        error: The largest error against full solves at the last `CHECKS` unseen points.
        full_solves: How many it took to build and check.
    """

    parameters: dict[str, Array]
    terms: Projected
    mixing: Array
    length: Array
    feed: Feed
    error: Array
    full_solves: Array
    bounds: tuple[tuple[str, Limits], ...] = eqx.field(static=True, default=())
    last_time: float = eqx.field(static=True, default=np.inf)
    origin: tuple[tuple[str, str], ...] = eqx.field(static=True, default=())

    @property
    def limits(self) -> Mapping[str, Limits]:
        return dict(self.bounds)

    @property
    def window(self) -> Limits:
        return Limits(high=self.last_time)

    @property
    def identity(self) -> Mapping[str, str]:
        return dict(self.origin)

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        projected = _assemble(self.terms, self.mixing @ weights_in_seconds(parameters, self.length))
        curve, imbalance = projected.curve(self.feed, times)
        counts = {
            "basis": jnp.count_nonzero(jnp.diag(projected.mass)),
            "full_solves": self.full_solves,
        }
        return Solution(curve, jnp.array(Status.OK), self.error, counts, imbalance)


def trial_points(ranges: Ranges, count: int = 64) -> list[dict[str, float]]:
    """The centre, the corners, then a spread that leans to the edges, where errors are largest.

    Every other point is spread in the logarithm, so that both ends of a wide range are tried.
    """
    from scipy.stats import qmc  # slow to import

    low, high = np.array(list(ranges.values()), dtype=float).T
    spread = (1 - np.cos(np.pi * qmc.Halton(len(low), seed=0).random(count))) / 2
    shares = np.vstack(
        [np.full(len(low), 0.5), list(itertools.product((0, 1), repeat=len(low))), spread]
    )
    points = low + shares * (high - low)
    positive = low > 0
    points[::2, positive] = (
        low[positive] * (high[positive] / low[positive]) ** shares[::2, positive]
    )
    return [dict(zip(ranges, map(float, row), strict=True)) for row in np.clip(points, low, high)]


def held_limits(parameters: dict[str, Array], ranges: Ranges) -> tuple[tuple[str, Limits], ...]:
    """`ranges`, and each other number held at its value."""
    held = {name: (float(v), float(v)) for name, v in parameters.items() if not v.ndim}
    return tuple(
        (name, Limits(float(low), float(high)))
        for name, (low, high) in (held | dict(ranges)).items()
    )


class _Library(NamedTuple):
    """The shared basis, and the operator's terms projected on it."""

    basis: Basis
    terms: Projected


def reduce_linear(
    model: Model,
    physics: Physics,
    feed: Feed,
    tolerance: float,
    ranges: Ranges,
    times: Array,
    max_solves: int,
    progress: Progress,
) -> Model:
    """A reduced `model` that meets `tolerance`; or `model`, if `max_solves` do not get there."""
    points = [model.admit(point, times)[0] for point in trial_points(ranges)]
    weights = np.array([weights_in_seconds(point, physics.length) for point in points])
    term_rows, mixing = _independent_terms(weights)
    coefficients = weights @ mixing.T
    terms = _terms(physics, model.parameters, term_rows)
    library = _start(terms, capacity_for(physics.domain.grid.size))

    def trimmed() -> Projected:
        size = min(-(-int(library.basis.size) // 32) * 32, len(library.basis.vectors))
        return jax.vmap(lambda term: term.leading(size))(library.terms)

    def miss(index: int, exact: Array) -> float:
        return float(distance(exact, _curve(trimmed(), coefficients[index], feed, times)))

    curves = np.zeros((len(points), len(times)))
    unseen, passed = list(range(len(points))), []
    for solves in range(1, min(max_solves, len(points)) + 1):
        # Try the most doubtful points first, then some from anywhere.
        index = unseen.pop(0 if len(passed) < CHECKS - 2 else len(unseen) // 2)
        exact, converged, snapshots = _solve(
            physics, points[index], feed, times, max(tolerance / 30, TIGHTEST)
        )
        progress("Building a reduced model", solves, solves + CHECKS - len(passed))
        if not converged:
            break
        if (error := miss(index, exact)) <= tolerance / 2:
            passed.append(error)
            if len(passed) < CHECKS:
                continue
            progress("Building a reduced model", solves, solves)
            numbers = {name: value for name, value in model.parameters.items() if not value.ndim}
            return ReducedModel(
                numbers,
                trimmed(),
                jnp.asarray(mixing),
                physics.length,
                feed,
                jnp.array(max(passed)),
                jnp.array(solves),
                held_limits(model.parameters, ranges),
                float(times.max()),
                tuple(model.identity.items()),
            )
        passed = []
        for pair in _missing_modes(library.basis, snapshots):
            if library.basis.size == len(library.basis.vectors):
                return model
            library = _extended(terms, library, pair)
            if miss(index, exact) <= tolerance / 20:
                break
        # Where the new vectors changed the curve most, it is most in doubt.
        projected, before = trimmed(), curves
        curves = np.array([_curve(projected, row, feed, times) for row in coefficients])
        doubt = np.nan_to_num(distance(curves, before), nan=np.inf)
        unseen.sort(key=lambda k: -doubt[k])
    return model


@jax.jit
def weights_in_seconds(parameters: dict[str, Array], length: Array) -> Array:
    """The terms' weights with time in seconds, and with a uniform activity folded in."""
    activity = parameters.get("activity", 1.0)
    weights = term_weights(parameters, length).at[5:].multiply(length / parameters["velocity"])
    return weights if jnp.ndim(activity) else weights.at[4].multiply(activity)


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


@eqx.filter_jit
def _terms(physics: Physics, parameters: dict[str, Array], rows: Array) -> tuple[Linear, ...]:
    if not parameters["activity"].ndim:
        parameters = parameters | {"activity": jnp.ones(())}
    return tuple(Linear.of(physics.operator(parameters, row)) for row in rows)


def _assemble(terms: Projected, coefficients: Array) -> Projected:
    projected = combine(coefficients, terms)
    return projected._replace(
        readouts=projected.readouts.at[1].set(terms.readouts[0, 1])
    )  # one probe


@jax.jit
def _curve(terms: Projected, coefficients: Array, feed: Feed, times: Array) -> Array:
    return _assemble(terms, coefficients).curve(feed, times)[0]


def _start(terms: tuple[Linear, ...], capacity: int) -> _Library:
    cells = len(terms[0].capacity)
    empty = [Projected.empty(term, capacity) for term in terms]
    library = _Library(
        Basis.empty(cells, capacity), jax.tree.map(lambda *parts: jnp.stack(parts), *empty)
    )
    return _extended(terms, library, jnp.ones((2, cells)))


@eqx.filter_jit(donate="all-except-first")
def _extended(terms: tuple[Linear, ...], library: _Library, pair: Array) -> _Library:
    basis = library.basis.extended(pair)
    parts = [
        jax.tree.map(lambda x, k=k: x[k], library.terms).extended(term, basis)
        for k, term in enumerate(terms)
    ]
    return _Library(basis, jax.tree.map(lambda *each: jnp.stack(each), *parts))


@eqx.filter_jit
def _solve(
    physics: Physics, parameters: dict[str, Array], feed: Feed, times: Array, tolerance: float
) -> tuple[Array, Array, Array]:
    """The full curve, whether it converged, and (2, count, cells) fields and adjoints."""
    basis, projected, error, _ = grow(
        linear_problem(physics, parameters), feed, times, jnp.asarray(tolerance)
    )

    def read(p: Projected) -> tuple[Array, Array]:
        spans = jnp.stack(2 * [jnp.eye(len(p.mass))])
        states = lax.map(
            lambda turn: step_responses(p, spans, moment(turn, feed, times))[::2],
            jnp.arange(_SNAPSHOTS),
        )
        return p.curve(feed, times)[0], jnp.pad(
            states, ((0, 0), (0, 0), (0, len(basis.vectors) - len(p.mass)))
        )

    curve, states = projected.sized(basis.size, read)
    return curve, error <= tolerance, lax.map(basis.fields, states.swapaxes(0, 1))


@jax.jit
def _missing_modes(basis: Basis, snapshots: Array) -> Array:
    """What the basis lacks, as pairs of a field's and an adjoint's mode, largest first."""

    def modes(fields: Array) -> Array:
        fields /= jnp.linalg.norm(fields, axis=1, keepdims=True) + 1e-300
        lacking = fields - basis.fields(basis.coordinates(fields))
        found = jnp.linalg.eigh(lacking @ lacking.T)[1].T[::-1] @ lacking
        return found / (abs(found).max(axis=1, keepdims=True) + 1e-300)

    return lax.map(modes, snapshots).swapaxes(0, 1)
