"""Time steps as a solver: any rates, bounded fields."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.core.feed import Feed
from bt_jax.core.solution import SMALLEST_CURVE, Solution, Status
from bt_jax.numerics.network import Preconditioner
from bt_jax.runtime.compiling import jit
from bt_jax.runtime.fusion import stored
from bt_jax.solvers.equations import Equations, Kinetics, Operator, Solver, overshoots
from bt_jax.solvers.stepping.limiter import Limiter
from bt_jax.solvers.stepping.rosenbrock import StageSolver, System
from bt_jax.solvers.stepping.stage_solver import MultigridSolver
from bt_jax.solvers.stepping.stepper import march, step_tolerance

_ALGEBRA = 0.015
"""The share of a step's error left to its solves, whose errors later stages amplify."""

_OVERSHOOT = 4e-4
"""How far a step may carry a cell beyond the bounds."""


_UNDAMPED = 0.4
"""The share of a step's allowance left where strong convection carries errors to the outlet."""

_LOCAL_ERROR, _LOCAL_FLOOR = 2e-3, 3e-3
"""Under differentiation, each unknown's error in a step, relative to itself plus the floor. One
that ignites hardly moves the RMS, but can ruin a derivative. These keep that within 1 %."""


class TimeSteps(Solver):
    """Rodas5P with error control, for up to `max_steps` steps."""

    max_steps: int = eqx.field(static=True)

    def solve(
        self, equations: Equations, parameters: dict[str, Array], feed: Feed, times: Array
    ) -> Solution:
        return self.with_states(equations, parameters, feed, times)[0]

    @jit
    def with_states(
        self,
        equations: Equations,
        parameters: dict[str, Array],
        feed: Feed,
        times: Array,
        instants: Array | None = None,
    ) -> tuple[Solution, Array]:
        """The curve at `times`, and all unknowns at `instants`, which are no later."""
        operator = equations.operator(parameters)
        stencils = operator.transport.stencils
        passage, limiting = equations.passage(parameters), equations.limiting(parameters)
        limiters = tuple(Limiter.of(stencil, feed, passage, limiting) for stencil in stencils)
        convective = jnp.stack([stencil.weights.min() for stencil in stencils]).min() < 0
        local = step_tolerance(self.tolerance) * jnp.where(convective, _UNDAMPED, 1)
        kinetics = Kinetics(equations.reactions, parameters, SMALLEST_CURVE * local)
        watchful = lax.stop_gradient(_differentiated((parameters, feed, times)))
        multigrid = operator.transport.multigrid()
        system = _FullSystem(local, operator, kinetics, limiters, multigrid, watchful)
        clean = jnp.zeros_like(operator.capacity)
        end, states = march(system, clean, feed, times, self.max_steps, instants)

        entered, lost, sharpness, reacted = lax.stop_gradient(end.flows)
        supplied = entered + end.held
        imbalance = supplied - lost - system.mass(end.y).sum()
        balance = lax.stop_gradient(imbalance / jnp.where(supplied == 0, 1, supplied))
        rings = convective & (limiting < 1) & overshoots(end.curve, feed, self.tolerance)
        status = jnp.where(rings & (end.status == Status.OK), Status.OVERSHOOT, end.status)
        spoil = jnp.where(status == Status.OK, 1.0, jnp.nan)
        evidence = (
            self.tolerance,
            end.counts,
            balance,
            jnp.sqrt(sharpness / jnp.where(reacted == 0, 1, reacted)),
        )
        return Solution(spoil * end.curve, status, *evidence), spoil * states


@jax.custom_jvp
def _differentiated(inputs: Any) -> Array:
    """1 while a derivative in any of `inputs` is being taken, and else 0."""
    return jnp.zeros(())


_differentiated.defjvp(lambda primals, tangents: (jnp.ones(()), jnp.zeros(())))


class _FullSystem(System):
    """An operator with its reactions and each species' limiter. `watchful` is 0 or 1."""

    operator: Operator
    kinetics: Kinetics
    limiters: tuple[Limiter, ...]
    multigrid: Preconditioner
    watchful: Array

    @property
    def time_scale(self) -> Array:
        stencils, capacity = self.operator.transport.stencils, self._cells(self.operator.capacity)
        exchange = jnp.stack([abs(each.sink) + sum(abs(each.weights)) for each in stencils])
        return 1 / jnp.where(capacity > 0, exchange / capacity, 0).max()

    def mass(self, y: Array) -> Array:
        return self.operator.capacity * y

    def change(self, y: Array, feed: Array) -> Array:
        operator, y = self.operator, stored(y)
        limited = jnp.stack([limiter.outflow(c, feed) for limiter, c in self._limited(y)])
        rungs = len(operator.reactivity[0]) - operator.transport.cells
        lost = operator.transport @ y + jnp.pad(limited, ((0, 0), (0, rungs))).ravel()
        return operator.source * feed - lost - self._consumed(y)

    def flows(self, y: Array, feed: Array) -> Array:
        """What the feed brings, and what leaves or reacts."""
        operator, y = self.operator, stored(y)
        limited = sum(limiter.through_inlet(c, feed) for limiter, c in self._limited(y))
        rates = self.kinetics.rates(operator.transport.by_species(y))
        reacted = self.kinetics.consumed(jnp.stack(list(map(jnp.dot, operator.reactivity, rates))))
        return jnp.stack(
            [operator.source.sum() * feed, operator.drain @ y + limited + reacted.sum()]
        )

    def gauges(self, y: Array) -> Array:
        """What reacts at the ends of each link, times how far their rate constants differ; and
        all that reacts."""
        transport, reactivity = self.operator.transport, self.operator.reactivity
        c = transport.by_species(y)
        reacted = abs(reactivity * self.kinetics.rates(c))
        logarithms = stored(jnp.log(self.kinetics.apparent_constants(c)))
        pairs = zip(transport.linked(reacted), transport.linked(logarithms), strict=True)
        sharpness = sum(
            jnp.vdot((jnp.minimum(*sides) > 0) * sum(sides), jnp.nan_to_num(here - there) ** 2)
            for sides, (here, there) in pairs
        )
        return jnp.stack([sharpness, reacted.sum()])

    def outlet(self, y: Array) -> Array:
        return y @ self.operator.probe

    def rms(self, visible: Array) -> Array:
        volume = self.operator.volume
        return jnp.sqrt(volume @ visible**2 / volume.sum())

    def local_error(self, before: Array, after: Array, error: Array) -> Array:
        relative = abs(error) / (jnp.maximum(abs(before), abs(after)) + _LOCAL_FLOOR)
        return self.watchful * relative.max() / _LOCAL_ERROR

    def overshoot(self, lowest: Array, highest: Array, error: Array) -> Array:
        beyond = jnp.maximum(highest - self.limiters[0].high, self.limiters[0].low - lowest)
        # A rate that makes solute leaves the bounds by right: count only what may be error.
        return self._cells(jnp.minimum(beyond, 10 * abs(error))).max() / _OVERSHOOT

    def solver(self, y: Array, feed: Array, shift: Array, floor: Array, care: Array) -> StageSolver:
        transport, inertia = self.operator.transport, shift * self.operator.capacity
        pairs = zip(self._limited(y), transport.stencils, strict=True)
        stencils = tuple(limiter.added_to(stencil, c, feed) for (limiter, c), stencil in pairs)
        slopes = self.kinetics.jacobian(transport.by_species(y), self.operator.reactivity)
        return MultigridSolver.of(
            replace(transport, stencils=stencils).plus(slopes).shifted(inertia),
            self.multigrid,
            scale=abs(y) + floor,
            inertia=inertia,
            accuracy=_ALGEBRA * self.tolerance / care,
            slope_tolerance=5 * self.tolerance * jnp.minimum(floor, 0.02),
        )

    def _consumed(self, y: Array) -> Array:
        rates = self.kinetics.rates(self.operator.transport.by_species(y))
        return self.kinetics.consumed(self.operator.reactivity * rates).ravel()

    def _cells(self, y: Array) -> Array:
        transport = self.operator.transport
        return transport.by_species(y)[:, : transport.cells]

    def _limited(self, y: Array) -> list[tuple[Limiter, Array]]:
        return list(zip(self.limiters, self._cells(y), strict=True))
