"""The equations on a small basis, with the rates read at a few nodes.

That is the discrete empirical interpolation method (DEIM), oversampled and fitted by least squares.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from bt_jax.chemistry.kinetics import Kinetics
from bt_jax.chemistry.rates import RateLaw
from bt_jax.core.feed import Feed
from bt_jax.core.solution import SMALLEST_CURVE, Solution
from bt_jax.numerics.dense import inverse
from bt_jax.numerics.padding import rounded_up
from bt_jax.reduction.model import Approximation
from bt_jax.solvers.equations import Operator
from bt_jax.solvers.stepping.rosenbrock import StageSolver, System
from bt_jax.solvers.stepping.solver import TimeSteps
from bt_jax.solvers.stepping.stepper import march, step_tolerance

_WATCHED = 128  # nodes on which a step's error is measured
_CANDIDATES = 6000  # nodes among which the rates' samples are chosen: a dozen for each mode
_BLOCK = 32  # sizes are padded to multiples of this, so that few shapes are compiled


class Galerkin(NamedTuple):
    """mass @ y′ + stiffness @ y + spread @ rates(sampled @ y) = source · feed."""

    mass: Array
    stiffness: Array
    spread: Array
    source: Array


class Views(NamedTuple):
    """From coordinates to the curve, each species at the sampled nodes, and some of the field."""

    probe: Array
    sampled: Array
    watched: Array


class SampledTerms(Approximation):
    """The terms' projections, stacked, for time steps."""

    terms: Galerkin
    views: Views
    reactions: tuple[RateLaw, ...]
    steps: TimeSteps

    def solve(
        self, weights: Array, parameters: dict[str, Array], feed: Feed, times: Array
    ) -> Solution:
        matrices = jax.tree.map(lambda term: jnp.tensordot(weights, term, axes=1), self.terms)
        local = step_tolerance(self.steps.tolerance)
        kinetics = Kinetics(self.reactions, parameters, SMALLEST_CURVE * local)
        system = _ReducedSystem(local, matrices, self.views, kinetics)
        end, _ = march(system, jnp.zeros_like(matrices.source), feed, times, self.steps.max_steps)
        counts = {"basis": jnp.count_nonzero(jnp.diag(matrices.mass)), "steps": end.counts["steps"]}
        return Solution(end.curve, end.status, self.steps.tolerance, counts)


def project(
    terms: list[Operator],
    reactions: tuple[RateLaw, ...],
    reacting: np.ndarray,
    basis: np.ndarray,
    rate_modes: np.ndarray,
    steps: TimeSteps,
) -> SampledTerms:
    """The terms on the orthonormal rows of `basis`.

    A rate on the `reacting` nodes is a least-squares fit to its samples, in the span of
    `rate_modes` and of the basis. So a linear rate is exact, and the fit cannot undo its damping.
    """
    random, species = np.random.default_rng(0), terms[0].transport.species
    fields = basis.reshape(len(basis), species, -1)[:, :, reacting]
    modes = np.vstack([fields.reshape(-1, len(reacting)), rate_modes])
    # Nodes where some mode is large are the likeliest candidates, so that no hot spot is missed.
    priority = np.einsum("kn,kn->n", modes, modes) / random.random(len(reacting))
    candidates = np.argsort(-priority)[:_CANDIDATES]
    span, values, mixes = np.linalg.svd(modes[:, candidates].T, full_matrices=False)
    rank = max((values > 1e-6 * values[0]).sum(), 1)
    chosen = _sample(span[:, :rank])
    fit = (mixes[:rank].T / (values[:rank] + 1e-300)) @ np.linalg.pinv(span[chosen, :rank])
    size, count = rounded_up(len(basis), _BLOCK), rounded_up(len(chosen), 4 * _BLOCK)
    consumed = -np.array([reaction.stoichiometry for reaction in reactions])

    def one(term: Operator) -> Galerkin:
        capacity, reactivity = np.asarray(term.capacity), np.asarray(term.reactivity)[:, reacting]
        mass = stiffness = np.zeros((0, 0))
        spread = np.zeros((0, 0, 0))
        if capacity.any():
            mass = (basis * capacity) @ basis.T
        if any(stencil.weights.any() for stencil in term.transport.stencils) or any(
            ladders.conductance.any() for ladders in term.transport.ladders
        ):
            stiffness = basis @ np.array([term.transport @ row for row in basis]).T
        if reactivity.any():
            spread = np.array([(row * reactivity) @ modes.T for row in consumed @ fields]) @ fit
        return Galerkin(
            _pad(mass, size, size),
            _pad(stiffness, size, size),
            _pad(spread, size, len(reactions), count),
            _pad(basis @ np.asarray(term.source), size),
        )

    volume = np.asarray(terms[0].volume)
    watched = random.choice(len(volume), _WATCHED, p=volume / volume.sum())
    views = Views(
        _pad(basis @ np.asarray(terms[0].probe), size),
        _pad(np.moveaxis(fields[:, :, candidates[chosen]], 0, -1), species, count, size),
        _pad(basis[:, watched].T, _WATCHED, size),
    )
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *map(one, terms))
    return SampledTerms(stacked, views, reactions, steps)


def _sample(span: np.ndarray) -> np.ndarray:
    """Twice as many rows as columns: the pivots of a QR, then the best-conditioned of the rest."""
    rows, columns = span.shape
    if rows <= 2 * columns:
        return np.arange(rows)
    first, rest = np.split(scipy.linalg.qr(span.T, mode="r", pivoting=True)[1], [columns])
    second = scipy.linalg.qr(span[rest].T, mode="r", pivoting=True)[1][:columns]
    return np.concatenate([first, rest[second]])


def _pad(array: np.ndarray, *shape: int) -> Array:
    widths = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
    return jax.device_put(np.pad(array, widths))


class _DenseSolver(StageSolver):
    inverse: Array

    def solve(self, rhs: Array) -> Array:
        return self.inverse @ rhs


class _ReducedSystem(System):
    """The projected equations at one set of parameters, for the time-stepper."""

    matrices: Galerkin
    views: Views
    kinetics: Kinetics

    @property
    def time_scale(self) -> Array:
        return self.matrices.mass.trace() / self.matrices.stiffness.trace()

    def mass(self, y: Array) -> Array:
        return self.matrices.mass @ y

    def change(self, y: Array, feed: Array) -> Array:
        _, stiffness, spread, source = self.matrices
        rates = self.kinetics.rates(self.views.sampled @ y)
        return source * feed - stiffness @ y - jnp.tensordot(spread, rates)

    def outlet(self, y: Array, feed: Array) -> Array:
        return y @ self.views.probe

    def solver(self, y: Array, feed: Array, shift: Array, floor: Array, care: Array) -> StageSolver:
        mass, stiffness, spread, _ = self.matrices
        slopes = self.kinetics.slopes(self.views.sampled @ y)
        reaction = jnp.tensordot(spread, (slopes[..., None] * self.views.sampled).sum(axis=1))
        padding = jnp.diag(jnp.diag(mass) == 0)
        matrix = shift * mass + stiffness + reaction + padding
        return _DenseSolver(cycles=jnp.array(0), inverse=inverse(matrix))

    def visible(self, y: Array) -> Array:
        return self.views.watched @ y
