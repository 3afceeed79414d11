"""The pore-scale equations as a system for the time-stepper: any rate, bounded fields."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.model import Parameters, Solution, Status
from bt_jax.numerics import Multigrid, bicgstab, solve
from bt_jax.numerics.grid import stored
from bt_jax.transport.feed import Feed
from bt_jax.transport.limiter import Limiter
from bt_jax.transport.operator import Operator
from bt_jax.transport.rates import Rate, evaluate_safely
from bt_jax.transport.rosenbrock import Solver, System
from bt_jax.transport.stepper import SMALLEST_CURVE, march, settle

_MAX_CYCLES = 200
ETA = 0.03


class PoreSystem(System):
    """capacity · c′ = source · feed − transport @ c − limiter − reactivity · rate(c)."""

    operator: Operator
    limiter: Limiter
    multigrid: Multigrid
    parameters: Parameters
    tolerance: Array
    rate: Rate = eqx.field(static=True)

    @property
    def time_scale(self) -> Array:
        operator = self.operator
        exchange = abs(operator.source) + sum(abs(operator.transport.weights))
        return 0.1 / (exchange / operator.capacity).max()

    def mass(self, y: Array) -> Array:
        return self.operator.capacity * y

    def reaction(self, y: Array) -> Array:
        width = SMALLEST_CURVE * self.tolerance
        return self.operator.reactivity * evaluate_safely(self.rate, y, self.parameters, width)

    def change(self, y: Array, feed: Array) -> Array:
        y = stored(y)
        operator, (limited, _) = self.operator, self.limiter.outflow(y, feed)
        return operator.source * feed - operator.transport @ y - limited - self.reaction(y)

    def flows(self, y: Array, feed: Array) -> Array:
        """What the feed brings, and what leaves or reacts."""
        lost = self.operator.drain @ y + self.limiter.outflow(y, feed)[1] + self.reaction(y).sum()
        return jnp.stack([self.operator.source.sum() * feed, lost])

    def outlet(self, y: Array) -> Array:
        return y @ self.operator.probe

    def solver(self, y: Array, feed: Array, shift: Array, floor: Array | None) -> Solver:
        _, slope = jax.jvp(self.reaction, (y,), (jnp.ones_like(y),))
        inertia = shift * self.operator.capacity
        matrix = self.limiter.added_to(self.operator.transport, y, feed).shifted(inertia + slope)
        cycle = self.multigrid.shifted(inertia + slope)

        def for_derivatives(rhs: Array) -> tuple[Array, Array]:
            x, report = solve(matrix, rhs, tolerance=self.tolerance, multigrid=cycle)
            return x, report.cycles

        if floor is None:
            return for_derivatives
        allowed = inertia * (abs(y) + floor)

        def for_stages(rhs: Array) -> tuple[Array, Array]:
            rhs = rhs / allowed
            goal = self.tolerance * ETA * jnp.maximum(1 / _rms(rhs), 0.1)
            goal = jnp.minimum(goal, 0.1)
            x, report = bicgstab(
                lambda x: (matrix @ x) / allowed,
                lambda r: cycle(r * allowed),
                rhs,
                goal,
                _MAX_CYCLES,
            )
            return x * jnp.where(report.residual <= 2 * goal, 1.0, jnp.nan), report.cycles

        return for_stages

    def relative_error(self, error: Array, before: Array, after: Array, floor: Array) -> Array:
        scale = jnp.maximum(abs(before), abs(after)) + floor
        return _rms(error / scale)


def step_through(
    operator: Operator,
    rate: Rate,
    parameters: Parameters,
    feed: Feed,
    times: Array,
    tolerance: float | Array,
    max_steps: int,
    fields: bool = False,
) -> tuple[Solution, Array | None]:
    """The curve at `times`, and on request the (times, cells) concentrations. Time is in L/u."""
    levels = lax.stop_gradient(jnp.append(feed.values, feed.values - feed.jumps))
    limiter = Limiter.of(operator, jnp.minimum(levels.min(), 0), levels.max())
    multigrid = Multigrid.of(operator.transport)
    system = PoreSystem(
        operator, limiter, multigrid, parameters, jnp.asarray(tolerance, float), rate
    )
    start, status = jnp.zeros_like(operator.capacity), jnp.array(int(Status.OK))
    if feed.initial:
        steady = settle(system, start, feed.initial, max_steps)
        start, status = steady.y, steady.status
    end = march(system, start, feed, times, max_steps, fields)
    status = jnp.where(status == Status.OK, end.status, status)

    entered, lost = end.flows
    supplied = entered + system.mass(start).sum()
    imbalance = supplied - lost - system.mass(end.y).sum()
    balance = lax.stop_gradient(imbalance / jnp.where(supplied == 0, 1, supplied))
    spoil = jnp.where(status == Status.OK, 1.0, jnp.nan)
    solution = Solution(spoil * end.curve, status, end.error, end.counts, balance)
    return solution, spoil * end.states if fields else None


def _rms(x: Array) -> Array:
    return jnp.sqrt(jnp.mean(x * x))
