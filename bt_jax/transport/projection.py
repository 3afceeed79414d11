"""The curve of a linear rate without time steps.

The problem is projected on a small basis and solved exactly in time. The basis grows in pairs: a
loose solve corrects the projected field at one time, and another its adjoint. The curve's error
is the product of the two errors, and each pair mends what earlier loose solves left.
"""

import os
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bt_jax.numerics import Multigrid, bicgstab
from bt_jax.numerics.grid import stored
from bt_jax.transport.exponential import Propagator
from bt_jax.transport.feed import Feed
from bt_jax.transport.subspace import Basis, Linear, Projected

_SOLVE_TOLERANCE = float(os.environ.get("ST", 1e-2))
_SOLVE_CYCLES = int(os.environ.get("SC", 200))
_SHIFT = float(os.environ.get("SH", 3))
_BASIS_BYTES = 4e9


class Growth(NamedTuple):
    """A basis with the problem's projection on it, the curve's estimated error and the work done."""

    basis: Basis
    projected: Projected
    error: Array
    cycles: Array


def capacity_for(cells: int) -> int:
    """The most vectors that a basis may hold."""
    return 8 * int(min(max(_BASIS_BYTES / (64 * cells), 5), 40))


def distance(curve: Array, other: Array) -> Array:
    """The RMS difference over the curve's RMS, or over 1e-4 of the feed if that is larger."""
    scale = jnp.maximum(jnp.mean(curve**2, axis=-1), 1e-8)
    return jnp.sqrt(jnp.mean((curve - other) ** 2, axis=-1) / scale)


def grow(problem: Linear, feed: Feed, times: Array, tolerance: Array) -> Growth:
    """Add pairs until the curve has stopped changing by `tolerance`, or the basis is full."""
    capacity = capacity_for(len(problem.capacity))
    multigrid = Multigrid.of(problem.stiffness)
    sound = jnp.isfinite(problem.stiffness.sink.sum() + problem.capacity.sum() + times.sum())

    def add_pair(state: tuple[Growth, Array]) -> tuple[Growth, Array]:
        (basis, projected, _, cycles), history = state
        turn = basis.size // 2
        pair, spent = corrections(problem, multigrid, basis, projected, moment(turn, feed, times))
        basis = basis.extended(pair)
        projected = projected.extended(problem, basis)
        curve = projected.sized(basis.size, lambda p: p.curve(feed, times)[0])
        # Slow convergence hides in small changes, so look further back as the basis grows.
        age = turn - jnp.arange(len(history))
        recent = (age > 0) & (age <= 2 + turn // 8)
        error = jnp.max(jnp.where(recent, distance(curve, history), 0))
        error = jnp.where(jnp.isnan(error) | (turn < 4), jnp.inf, error)
        return Growth(basis, projected, error, cycles + spent), history.at[turn].set(curve)

    def unfinished(state: tuple[Growth, Array]) -> Array:
        return sound & (state[0].error > tolerance) & (state[0].basis.size < capacity)

    basis = Basis.uniform(len(problem.capacity), capacity)
    start = Growth(basis, Projected.of(problem, basis), jnp.array(jnp.inf), jnp.array(0))
    return lax.while_loop(unfinished, add_pair, (start, jnp.zeros((capacity // 2, len(times)))))[0]


def moment(turn: Array, feed: Feed, times: Array) -> Array:
    """When to correct the step response: spread evenly in the logarithm over the delays that matter."""
    knot = jnp.maximum(jnp.searchsorted(feed.knots, times, side="left") - 1, 0)
    delays = times - feed.knots[knot]
    last = jnp.maximum(times.max(), 1e-12)
    first = jnp.clip(jnp.min(jnp.where(delays > 0, delays, last)), 1e-7 * last, last / 30)
    time = last * (first / last) ** (0.6180339887498949 * turn % 1)
    # A washout starts from the steady state.
    return jnp.where(turn % 3 == 1, jnp.inf, time) if feed.initial else time


def corrections(
    problem: Linear, multigrid: Multigrid, basis: Basis, projected: Projected, time: Array
) -> tuple[Array, Array]:
    """What the basis lacks of the step response at `time` and of its adjoint; the V-cycles spent."""
    capacity = len(basis.vectors)

    def states(p: Projected) -> Array:
        return jnp.pad(_step_responses(p, time), ((0, 0), (0, capacity - len(p.mass))))

    field, rate, adjoint, adjoint_rate = stored(basis.fields(projected.sized(basis.size, states)))
    source, probe = problem.readouts[:2]
    shift = _SHIFT / time * problem.capacity
    cycle = multigrid.shifted(shift)
    sides = (
        (problem.stiffness, cycle, source - problem.capacity * rate - problem.stiffness @ field),
        (
            problem.transposed,
            cycle.T,
            probe - problem.capacity * adjoint_rate - problem.transposed @ adjoint,
        ),
    )
    pair, cycles = [], jnp.array(0)
    for stencil, precondition, residual in sides:
        x, report = bicgstab(
            stencil.shifted(shift).__matmul__,
            precondition,
            residual,
            _SOLVE_TOLERANCE,
            _SOLVE_CYCLES,
        )
        pair.append(jnp.nan_to_num(x / abs(x).max()))
        cycles += report.cycles
    return jnp.stack(pair), cycles


def _step_responses(projected: Projected, time: Array) -> Array:
    """The coordinates of the step response and of its rate, then the same for the adjoint."""
    mass, stiffness = projected.regular()
    size, steady = len(mass), jnp.isinf(time)

    def one(stiffness: Array, load: Array) -> Array:
        explicit = jnp.linalg.solve(mass, jnp.column_stack([-stiffness, load]))
        generator = jnp.vstack([explicit, jnp.zeros(size + 1)])
        finite = jnp.where(steady, 1.0, time)
        state = Propagator.of(generator, finite).rungs[-1][:size, -1]
        state = jnp.where(steady, jnp.linalg.solve(stiffness, load), state)
        return jnp.stack([state, explicit @ jnp.append(state, 1)])

    both = lax.map(
        lambda side: one(*side), (jnp.stack([stiffness, stiffness.T]), projected.readouts[:2])
    )
    return jnp.nan_to_num(both.reshape(4, size), posinf=0, neginf=0)
