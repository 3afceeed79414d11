"""The exact response in time of a small linear system to a feed."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bt_jax.core.feed import Feed
from bt_jax.runtime.lanes import any_lane

_RUNGS = 62  # a time's binary digits fit an int64
_ORDER = 7  # of Taylor's series, which is exact to rounding within a sixteenth of the fastest time


class Propagator(NamedTuple):
    """exp(t G) for any t up to a horizon, from one ladder of squarings.

    The rungs are exp(2ᵏ τ G) − I, and a time is a sum of them by its binary digits. Hundreds of
    times cost about as much as one `expm`, and leaving out I keeps slow modes accurate. The last
    rung reaches the horizon. Those of negative `level` k are not needed, and are skipped.
    """

    generator: Array
    tick: Array
    levels: Array
    rungs: Array

    @classmethod
    def of(cls, generator: Array, horizon: Array) -> "Propagator":
        horizon = lax.stop_gradient(jnp.maximum(horizon, 1e-100))
        stiffness = horizon * abs(lax.stop_gradient(generator)).sum(axis=1).max()
        top = jnp.maximum(jnp.ceil(jnp.log2(16 * stiffness)), 0)
        tick = horizon * 2.0**-top * jnp.where(top < _RUNGS, 1.0, jnp.nan)
        levels = top.astype(int) - jnp.arange(_RUNGS)[::-1]

        def climb(rung: Array, level: Array) -> tuple[Array, Array]:
            rung = _where_needed(level > 0, lambda f: 2 * f + f @ f, rung)
            return rung, rung

        _, rungs = lax.scan(climb, _change(generator, jnp.eye(len(generator)), tick), levels)
        return cls(generator, tick, levels, rungs)

    def __call__(self, states: Array, times: Array) -> Array:
        """Each column of `states`, advanced by its own time."""
        ticks = jnp.floor(lax.stop_gradient(times) / self.tick)

        def climb(states: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            level, rung = step
            digit = (ticks.astype(jnp.int64) >> jnp.maximum(level, 0)) & 1
            return _where_needed(level >= 0, lambda z: z + digit * (rung @ z), states), None

        rest = times - ticks * self.tick  # of more than 53 digits, rounding may leave too much
        rest += lax.stop_gradient(jnp.clip(rest, 0, self.tick) - rest)
        states += _change(self.generator, states, rest)
        return lax.scan(climb, states, (self.levels, self.rungs))[0]


def _where_needed(needed: Array, work: Callable[[Array], Array], x: Array) -> Array:
    """`work(x)` or `x`. Under `vmap` the work is still skipped if no lane needs it."""
    return lax.cond(any_lane(needed), lambda x: jnp.where(needed, work(x), x), lambda x: x, x)


def _change(generator: Array, states: Array, time: Array) -> Array:
    """(exp(time G) − I) states, by Taylor's series."""
    return lax.fori_loop(
        0, _ORDER, lambda k, change: generator @ (states + change) * time / (_ORDER - k), 0 * states
    )


def respond(
    matrix: Array, source: Array, steady: Array, loss: Array, feed: Feed, times: Array
) -> tuple[Array, Array]:
    """Solve y′ + matrix @ y = source @ feed(t), where `steady` is y under each unit feed.

    Returns y at time zero and at each time, as columns, and the integral of `loss @ y` up to each.
    """
    size, feeds = source.shape
    # The state is y, then the integral, the feeds and their slopes.
    generator = jnp.zeros(2 * [size + 1 + 2 * feeds]).at[:size, :size].set(-matrix)
    levels = slice(size + 1, -feeds)
    generator = generator.at[size, :size].set(loss).at[:size, levels].set(source)
    horizon = times.max()
    advance = Propagator.of(generator.at[levels, -feeds:].set(jnp.eye(feeds)), horizon)
    initial = steady @ feed.initial.reshape(feeds)

    def next_knot(state: Array, knot: tuple[Array, Array]) -> tuple[Array, Array]:
        wait, inlet = knot
        state = advance(state[:, None], wait[None])[:, 0].at[size + 1 :].set(inlet)
        return state, state

    inlets = jnp.vstack([feed.values, feed.slopes]).T
    at_knots = jnp.concatenate([initial, jnp.zeros(1), inlets[0]])[None]
    if len(feed.knots) > 1:
        waits = jnp.diff(jnp.minimum(feed.knots, horizon))
        at_knots = jnp.vstack([at_knots, lax.scan(next_knot, at_knots[0], (waits, inlets[1:]))[1]])
    times = jnp.append(0.0, times)
    knot = jnp.searchsorted(feed.knots, times, side="right") - 1
    states = advance(at_knots[knot].T, times - feed.knots[knot])
    return states[:size], states[size]
