"""Isotherms at equilibrium: from the total concentration, dissolved and stored, to the former.

Solvers march the total. That conserves mass exactly, and an isotherm that is infinitely steep at
zero, as Freundlich's is, becomes a function that is flat there.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bt_jax.chemistry.rates import Rate
from bt_jax.core.parameters import Parameters
from bt_jax.runtime.fusion import stored

Rows = list[Array]
"""One array for each species. XLA vectorises no loop that stacks them."""

_ITERATIONS = 60  # a nearly rectangular isotherm takes 20
_LONGEST_STEP = 30.0
_NEAR = 0.01  # within this, two terms of a series keep the convergence quadratic
_LEAST_DISSOLVED = 1e-14  # of the total, which keeps the slopes within a float32 cycle's range


class Sorption(eqx.Module):
    """Arrays are (species, nodes), in units of `scales`.

    Attributes:
        isotherms: For each, its species and its loading.
        sorbent: (isotherms, nodes), the factor on each loading.
        width: Below this total, the isotherms are straight lines. They are odd.
    """

    isotherms: tuple[tuple[int, Rate], ...] = eqx.field(static=True)
    sorbent: Array
    scales: Array
    parameters: Parameters
    width: Array | float

    def at(self, nodes: Array) -> "Sorption":
        """On some of the nodes."""
        values = {name: x[nodes] if jnp.ndim(x) else x for name, x in self.parameters.items()}
        return Sorption(self.isotherms, self.sorbent[:, nodes], self.scales, values, self.width)

    @property
    def sorbing(self) -> list[int]:
        return sorted({species for species, _ in self.isotherms})

    def total(self, c: Rows) -> Rows:
        """For positive concentrations."""
        rows, own = list(c), [scale * row for scale, row in zip(self.scales, c, strict=True)]
        for (species, loading), factor in zip(self.isotherms, self.sorbent, strict=True):
            rows[species] += factor * loading(*own, self.parameters) * (1 / self.scales[species])
        return rows

    def dissolved(self, total: Array) -> Array:
        """The inverse of `total`, for either sign; NaN where there is none."""
        positive = [jnp.maximum(abs(row), self.width) for row in total]
        c, rows = _inverted(self, positive), list(total)
        for k in self.sorbing:
            rows[k] = stored(rows[k] * jnp.maximum(c[k] / positive[k], _LEAST_DISSOLVED))
        return stored(jnp.stack(rows))

    def relative_changes(self, c: Rows, changes: Rows) -> Rows:
        """The changes of the sorbing species' ln c that give these `changes` of their totals."""
        _, along = jax.linearize(self.total, c)
        columns = [along([row * (j == k) for j, row in enumerate(c)]) for k in self.sorbing]
        rows = [
            [*(own[k] for own in columns), x] for k, x in zip(self.sorbing, changes, strict=True)
        ]
        for k in range(len(rows)):  # Gauss-Jordan
            unit = [entry * (1 / rows[k][k]) for entry in rows[k]]
            rows = [[a - row[k] * b for a, b in zip(row, unit, strict=True)] for row in rows]
            rows[k] = unit
        return [row[-1] for row in rows]

    def with_sorbing(self, whole: Rows, rows: Rows) -> Rows:
        """`whole`, with other `rows` for the sorbing species."""
        new = dict(zip(self.sorbing, rows, strict=True))
        return [new.get(k, own) for k, own in enumerate(whole)]


@eqx.filter_custom_jvp
def _inverted(sorption: Sorption, total: Rows) -> Rows:
    """Newton's method on logarithms, in which a power law is a straight line."""
    wanted = [total[k] for k in sorption.sorbing]
    small = jnp.sqrt(sorption.width)  # the error after such a step is its square

    def improved(state: tuple[Rows, Array, Array]) -> tuple[Rows, Array, Array]:
        c = sorption.with_sorbing(total, state[0])
        found = [sorption.total(c)[k] for k in sorption.sorbing]
        lacking = [stored(x * _log(goal / x)) for x, goal in zip(found, wanted, strict=True)]
        steps = list(map(stored, sorption.relative_changes(c, lacking)))
        each = zip(state[0], steps, wanted, strict=True)
        rows = [jnp.minimum(row * _exp(step), goal) for row, step, goal in each]
        return rows, functools.reduce(jnp.maximum, map(abs, steps)).max(), state[2] + 1

    start = wanted, jnp.array(np.inf), jnp.array(0)
    c, step, _ = lax.while_loop(lambda s: (s[1] > small) & (s[2] < _ITERATIONS), improved, start)
    return sorption.with_sorbing(total, [row * jnp.where(step <= small, 1, np.nan) for row in c])


def _log(x: Array) -> Array:
    """As exact as Newton's method needs. In float32 it is several times faster."""
    far = jnp.log(jnp.clip(x, *np.exp([-_LONGEST_STEP, _LONGEST_STEP])).astype(jnp.float32))
    return jnp.where(abs(x - 1) < _NEAR, (x - 1) * (3 - x) / 2, far)


def _exp(x: Array) -> Array:
    far = jnp.exp(jnp.clip(x, -_LONGEST_STEP, _LONGEST_STEP).astype(jnp.float32))
    return jnp.where(abs(x) < _NEAR, 1 + x + x**2 / 2, far)


@_inverted.def_jvp
def _inverted_jvp(primals: tuple[Sorption, Rows], tangents: Any) -> tuple[Rows, Rows]:
    (sorption, total), other = primals, tangents[0]
    c, sorbing = _inverted(sorption, total), sorption.sorbing
    change = [jnp.zeros_like(total[0]) if row is None else row for row in tangents[1]]
    passive = sorption.with_sorbing(change, [jnp.zeros_like(c[k]) for k in sorbing])
    _, drift = eqx.filter_jvp(Sorption.total, (sorption, c), (other, passive))
    shares = sorption.relative_changes(c, [change[k] - drift[k] for k in sorbing])
    return c, sorption.with_sorbing(
        change, [c[k] * x for k, x in zip(sorbing, shares, strict=True)]
    )
