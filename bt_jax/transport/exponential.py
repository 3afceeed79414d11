"""The exact response in time of a small linear system to a feed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bt_jax.transport.feed import Feed

_RUNGS = 48


class Propagator(NamedTuple):
    """exp(t G) for any t up to a horizon, from one ladder of squarings.

    `rungs[k]` is exp(2ᵏ τ G) − I, and a time is a sum of rungs by its binary digits. Hundreds of
    times cost about as much as one `expm`, and leaving out I keeps slow modes accurate.
    """

    generator: Array
    tick: Array
    rungs: Array

    @classmethod
    def of(cls, generator: Array, horizon: Array) -> "Propagator":
        tick = lax.stop_gradient(jnp.maximum(horizon, 1e-100)) * 2.0 ** (1 - _RUNGS)
        first = _change(generator * tick, jnp.eye(len(generator)), 1.0, order=8)
        # The series holds while the fastest rate times the horizon is below about 1e13.
        first *= jnp.where(tick * abs(generator).sum(axis=1).max() < 0.25, 1.0, jnp.nan)
        _, rungs = lax.scan(lambda f, _: (2 * f + f @ f, f), first, length=_RUNGS)
        return cls(generator, tick, rungs)

    def __call__(self, states: Array, times: Array) -> Array:
        """Each column of `states`, advanced by its own time."""
        ticks = jnp.floor(lax.stop_gradient(times) / self.tick)
        digits = (ticks.astype(jnp.int64) >> jnp.arange(_RUNGS)[:, None]) & 1
        states += _change(self.generator, states, times - ticks * self.tick, order=2)
        return lax.scan(
            lambda z, rung: (z + rung[1] * (rung[0] @ z), None), states, (self.rungs, digits)
        )[0]


def _change(generator: Array, states: Array, time: Array | float, order: int) -> Array:
    """(exp(time G) − I) states, by Taylor's series."""
    return lax.fori_loop(
        0, order, lambda k, change: generator @ (states + change) * time / (order - k), 0 * states
    )


def respond(
    matrix: Array, source: Array, steady: Array, loss: Array, feed: Feed, times: Array
) -> tuple[Array, Array]:
    """Solve y′ + matrix @ y = source · feed(t), where `steady` is y under a unit feed.

    Returns y at time zero and at each time, as columns, and the integral of `loss @ y` up to each.
    """
    size = len(source)
    # The state is y, then the integral, the feed and the feed's slope.
    generator = jnp.zeros((size + 3, size + 3)).at[:size, :size].set(-matrix)
    generator = generator.at[size, :size].set(loss).at[:size, -2].set(source).at[-2, -1].set(1)
    horizon = times.max()
    advance = Propagator.of(generator, horizon)
    initial = feed.initial * steady

    def next_knot(state: Array, knot: tuple[Array, Array]) -> tuple[Array, Array]:
        wait, inlet = knot
        state = advance(state[:, None], wait[None])[:, 0].at[-2:].set(inlet)
        return state, state

    inlets = jnp.column_stack([feed.values, feed.slopes])
    at_knots = jnp.concatenate([initial, jnp.zeros(1), inlets[0]])[None]
    if len(feed.knots) > 1:
        waits = jnp.diff(jnp.minimum(feed.knots, horizon))
        at_knots = jnp.vstack([at_knots, lax.scan(next_knot, at_knots[0], (waits, inlets[1:]))[1]])
    times = jnp.append(0.0, times)
    knot = jnp.searchsorted(feed.knots, times, side="right") - 1
    states = advance(at_knots[knot].T, times - feed.knots[knot])
    return states[:size], states[size]
