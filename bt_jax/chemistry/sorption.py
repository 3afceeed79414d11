"""Isotherms at equilibrium: from the total concentration, dissolved and stored, to the former.

Solvers march the total. That conserves mass exactly, and an isotherm that is infinitely steep at
zero, as Freundlich's is, becomes a function that is flat there.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bt_jax.chemistry.rates import Rate
from bt_jax.core.parameters import Parameters
from bt_jax.numerics import blocks
from bt_jax.runtime.fusion import stored

_ITERATIONS = 60  # a nearly rectangular isotherm takes 20
_CONVERGED = 1e-7  # of a step in the logarithm: the error after it is its square
_LONGEST_STEP = 30.0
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

    def total(self, c: Array) -> Array:
        """For positive concentrations."""
        rows, own = list(c), self.scales[:, None] * c
        for (species, loading), factor in zip(self.isotherms, self.sorbent, strict=True):
            rows[species] += factor * loading(*own, self.parameters) * (1 / self.scales[species])
        return jnp.stack(rows)

    def dissolved(self, total: Array) -> Array:
        """The inverse of `total`, for either sign; NaN where there is none."""
        positive = jnp.maximum(abs(total), self.width)
        share = _inverted(self, positive) / positive
        rows = dict(zip(self.sorbing, jnp.maximum(share[np.array(self.sorbing)], _LEAST_DISSOLVED)))  # noqa: B905
        return stored(jnp.stack([own * rows.get(k, 1.0) for k, own in enumerate(total)]))

    def newton(self, c: Array) -> tuple[Array, Array]:
        """The sorbing species' totals, and the inverse of their derivatives in their own ln c."""
        rows, each = np.array(self.sorbing), np.eye(len(c))[:, :, None]
        total, along = jax.linearize(self.total, c)
        slopes = jnp.stack([along(each[k] * c)[rows] for k in rows], axis=1)
        return total[rows], blocks.inverse(slopes)

    def with_rows(self, whole: Array, rows: Array) -> Array:
        """`whole`, with other `rows` for the sorbing species."""
        new = dict(zip(self.sorbing, rows, strict=True))
        return jnp.stack([new.get(k, own) for k, own in enumerate(whole)])


@eqx.filter_custom_jvp
def _inverted(sorption: Sorption, total: Array) -> Array:
    """Newton's method on logarithms, in which a power law is a straight line."""
    wanted = total[np.array(sorption.sorbing)]

    def improved(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        c, _, count = state
        found, inverse = sorption.newton(sorption.with_rows(total, c))
        step = stored(blocks.apply(inverse, stored(found * jnp.log(wanted / found))))
        c = jnp.minimum(c * jnp.exp(jnp.clip(step, -_LONGEST_STEP, _LONGEST_STEP)), wanted)
        return c, abs(step).max(), count + 1

    start = wanted, jnp.array(np.inf), jnp.array(0)
    c, step, _ = lax.while_loop(
        lambda s: (s[1] > _CONVERGED) & (s[2] < _ITERATIONS), improved, start
    )
    return sorption.with_rows(total, c * jnp.where(step <= _CONVERGED, 1.0, jnp.nan))


@_inverted.def_jvp
def _inverted_jvp(primals: tuple[Sorption, Array], tangents: Any) -> tuple[Array, Array]:
    (sorption, total), (other, change) = primals, tangents
    c, rows = _inverted(sorption, total), np.array(sorption.sorbing)
    change = jnp.zeros_like(total) if change is None else change
    passive = sorption.with_rows(change, jnp.zeros_like(c[rows]))
    _, drift = eqx.filter_jvp(Sorption.total, (sorption, c), (other, passive))
    own = c[rows] * blocks.apply(sorption.newton(c)[1], (change - drift)[rows])
    return c, sorption.with_rows(change, own)
