"""The pore-scale equations on a small basis of fields, with the rate read at a few cells."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from bt_jax.chemistry.rates import Rate, evaluate_safely
from bt_jax.core.parameters import Parameters
from bt_jax.core.solution import SMALLEST_CURVE
from bt_jax.numerics.dense import inverse
from bt_jax.solvers.operator import Operator
from bt_jax.solvers.stepping.rosenbrock import StageSolver, System

_WATCHED = 128
_BLOCK = 32  # sizes are padded to multiples of this, so that few shapes are compiled


class Galerkin(NamedTuple):
    """mass @ y′ + stiffness @ y + spread @ f(sampled @ y) = source · feed."""

    mass: Array
    stiffness: Array
    spread: Array
    source: Array


class Views(NamedTuple):
    """From coordinates to the curve, the rate's cells, and cells that stand for the whole field."""

    probe: Array
    sampled: Array
    watched: Array


def project(
    terms: list[Operator], basis: np.ndarray, reacting: np.ndarray, rate_modes: np.ndarray
) -> tuple[Galerkin, Views]:
    """Each term, stacked, on the orthonormal rows of `basis`.

    The rate on the `reacting` cells is a least-squares fit to its samples, in the span of
    `rate_modes` and of the basis. So a linear rate is exact, and the fit cannot undo its damping.
    """
    span = scipy.linalg.orth(np.vstack([basis[:, reacting], rate_modes]).T, rcond=1e-6)
    cells = _sample(span)
    fit = np.linalg.pinv(span[cells])
    size, count = _padded(len(basis)), _padded(len(cells), 4 * _BLOCK)

    def one(term: Operator) -> Galerkin:
        capacity, reactivity = np.asarray(term.capacity), np.asarray(term.reactivity)[reacting]
        mass = stiffness = np.zeros((0, 0))
        if capacity.any():
            mass = (basis * capacity) @ basis.T
        if term.transport.weights.any() or term.transport.sink.any():
            stiffness = basis @ np.array([_apply(term, row) for row in basis]).T
        spread = (basis[:, reacting] * reactivity) @ span @ fit if reactivity.any() else mass[:0]
        return Galerkin(
            _pad(mass, size, size),
            _pad(stiffness, size, size),
            _pad(spread, size, count),
            _pad(basis @ np.asarray(term.source), size),
        )

    watched = np.random.default_rng(0).integers(basis.shape[1], size=_WATCHED)
    views = Views(
        _pad(basis @ np.asarray(terms[0].probe), size),
        _pad(basis[:, reacting[cells]].T, count, size),
        _pad(basis[:, watched].T, _WATCHED, size),
    )
    return jax.tree.map(lambda *parts: jnp.stack(parts), *map(one, terms)), views


def _sample(span: np.ndarray) -> np.ndarray:
    """Twice as many rows as columns: the pivots of a QR, then the best-conditioned of the rest."""
    rows, columns = span.shape
    if rows <= 2 * columns:
        return np.arange(rows)
    first, rest = np.split(scipy.linalg.qr(span.T, mode="r", pivoting=True)[1], [columns])
    second = scipy.linalg.qr(span[rest].T, mode="r", pivoting=True)[1][:columns]
    return np.concatenate([first, rest[second]])


@jax.jit
def _apply(term: Operator, field: Array) -> Array:
    return term.transport @ field


def _padded(size: int, block: int = _BLOCK) -> int:
    return -(-size // block) * block


def _pad(array: np.ndarray, *shape: int) -> Array:
    widths = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
    return jax.device_put(np.pad(array, widths))


class _DenseSolver(StageSolver):
    inverse: Array

    def solve(self, rhs: Array) -> Array:
        return self.inverse @ rhs


class ReducedSystem(System):
    """The projected equations at one set of parameters, for the time-stepper."""

    matrices: Galerkin
    views: Views
    parameters: Parameters
    rate: Rate = eqx.field(static=True)

    @property
    def time_scale(self) -> Array:
        return self.matrices.mass.trace() / self.matrices.stiffness.trace()

    def mass(self, y: Array) -> Array:
        return self.matrices.mass @ y

    def rates(self, c: Array) -> Array:
        return evaluate_safely(self.rate, c, self.parameters, SMALLEST_CURVE * self.tolerance)

    def change(self, y: Array, feed: Array) -> Array:
        _, stiffness, spread, source = self.matrices
        return source * feed - stiffness @ y - spread @ self.rates(self.views.sampled @ y)

    def outlet(self, y: Array) -> Array:
        return y @ self.views.probe

    def solver(self, y: Array, feed: Array, shift: Array, floor: Array, care: Array) -> StageSolver:
        mass, stiffness, spread, _ = self.matrices
        c = self.views.sampled @ y
        _, slope = jax.jvp(self.rates, (c,), (jnp.ones_like(c),))
        padding = jnp.diag(jnp.diag(mass) == 0)
        matrix = shift * mass + stiffness + (spread * slope) @ self.views.sampled + padding
        return _DenseSolver(cycles=jnp.array(0), inverse=inverse(matrix))

    def visible(self, y: Array) -> Array:
        return self.views.watched @ y
