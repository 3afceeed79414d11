"""The pore-scale equations as a system for the time-stepper: any rate, bounded fields."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.chemistry.rates import Rate, evaluate_safely
from bt_jax.core.feed import Feed
from bt_jax.core.parameters import Parameters
from bt_jax.core.solution import SMALLEST_CURVE, Solution, Status
from bt_jax.numerics import Multigrid
from bt_jax.numerics.grid import stored
from bt_jax.solvers.operator import Operator
from bt_jax.solvers.stepping.limiter import Limiter
from bt_jax.solvers.stepping.rosenbrock import StageSolver, System
from bt_jax.solvers.stepping.stage_solver import MultigridSolver
from bt_jax.solvers.stepping.stepper import march, step_tolerance

_ALGEBRA = 0.015
"""The share of a step's error left to its solves, whose errors later stages amplify."""

_OVERSHOOT = 4e-4
"""How far a step may carry a cell beyond the bounds."""


class PoreSystem(System):
    """capacity · c′ = source · feed − transport @ c − limiter − reactivity · rate(c)."""

    operator: Operator
    limiter: Limiter
    multigrid: Multigrid
    parameters: Parameters
    rate: Rate = eqx.field(static=True)

    @property
    def time_scale(self) -> Array:
        operator = self.operator
        exchange = abs(operator.source) + sum(abs(operator.transport.weights))
        return 1 / (exchange / operator.capacity).max()

    def mass(self, y: Array) -> Array:
        return self.operator.capacity * y

    def rates(self, y: Array) -> Array:
        width = SMALLEST_CURVE * self.tolerance
        return stored(evaluate_safely(self.rate, y, self.parameters, width))

    def change(self, y: Array, feed: Array) -> Array:
        operator, y = self.operator, stored(y)
        lost = operator.transport @ y + self.limiter.outflow(y, feed)
        return operator.source * feed - lost - operator.reactivity * self.rates(y)

    def flows(self, y: Array, feed: Array) -> Array:
        """What the feed brings, and what leaves or reacts."""
        operator, y = self.operator, stored(y)
        left = operator.drain @ y + self.limiter.through_inlet(y, feed)
        return jnp.stack([operator.source.sum() * feed, left + operator.reactivity @ self.rates(y)])

    def outlet(self, y: Array) -> Array:
        return y @ self.operator.probe

    def overshoot(self, lowest: Array, highest: Array, error: Array) -> Array:
        beyond = jnp.maximum(highest - self.limiter.high, self.limiter.low - lowest)
        # A rate that makes solute leaves the bounds by right: count only what may be error.
        return jnp.minimum(beyond, 10 * abs(error)).max() / _OVERSHOOT

    def solver(self, y: Array, feed: Array, shift: Array, floor: Array, care: Array) -> StageSolver:
        slope = self.operator.reactivity * jax.jvp(self.rates, (y,), (jnp.ones_like(y),))[1]
        inertia = shift * self.operator.capacity
        matrix = self.limiter.added_to(self.operator.transport, y, feed).shifted(inertia + slope)
        scale, accuracy = abs(y) + floor, _ALGEBRA * self.tolerance / care
        column_sums = inertia + slope + self.operator.drain
        return MultigridSolver.of(
            matrix,
            multigrid=self.multigrid.shifted(inertia + slope),
            negligible=accuracy * inertia * scale,
            tolerance=0.1 * accuracy,
            slope_tolerance=5 * self.tolerance * jnp.minimum(floor, 0.02),
            refill=jnp.sign(column_sums) * scale / (abs(column_sums) @ scale),
        )


def step_through(
    operator: Operator,
    rate: Rate,
    parameters: Parameters,
    feed: Feed,
    times: Array,
    tolerance: float | Array,
    max_steps: int,
    moments: Array | None = None,
    limited: bool = True,
) -> tuple[Solution, Array]:
    """The curve at `times`, and the fields at `moments`, which are no later. Time is in L/u."""
    limiter, multigrid = Limiter.of(operator, feed), Multigrid.of(operator.transport)
    # Strong convection carries errors to the outlet undamped.
    local = step_tolerance(tolerance) * jnp.where(lax.stop_gradient(limiter.needed), 0.4, 1)
    limiter = replace(limiter, needed=limiter.needed & limited)
    system = PoreSystem(local, operator, limiter, multigrid, parameters, rate)
    clean = jnp.zeros_like(operator.capacity)
    end, states = march(system, clean, feed, times, max_steps, moments)

    entered, lost = end.flows
    supplied = entered + end.held
    imbalance = supplied - lost - system.mass(end.y).sum()
    balance = lax.stop_gradient(imbalance / jnp.where(supplied == 0, 1, supplied))
    spoil = jnp.where(end.status == Status.OK, 1.0, jnp.nan)
    solution = Solution(
        spoil * end.curve, end.status, end.error / local * tolerance, end.counts, balance
    )
    return solution, spoil * states
