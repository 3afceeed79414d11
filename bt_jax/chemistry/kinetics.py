"""All reactions together: what they consume, and its derivatives."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bt_jax.chemistry.rates import RateLaw
from bt_jax.core.parameters import Parameters
from bt_jax.runtime.fusion import stacked, stored

_LEVELS = np.geomspace(1e-6, 1, 100)
_IGNITING = 2.0  # inhibition 6; a coating has several steady states from about 10


class Kinetics(eqx.Module):
    """Reactions at given parameters, each a number or one for each node.

    Concentrations are (species, nodes), in units of `scales`. Within `width` of zero, rates follow
    their secants.
    """

    reactions: tuple[RateLaw, ...]
    parameters: Parameters
    width: Array | float
    scales: Array | None = None

    def rates(self, c: Array) -> Array:
        """(reactions, nodes)."""
        rates = [stored(law(c, *self._setting(c))) for law in self.reactions]
        return jnp.stack(rates) if rates else c[:0]

    def apparent_constants(self, c: Array) -> Array:
        """(reactions, nodes): each rate over its scarcest reactant's concentration."""
        constants = [law.apparent_constant(c, *self._setting(c)) for law in self.reactions]
        return jnp.stack(constants) if constants else c[:0]

    def consumed(self, rates: Array) -> Array:
        """(species, ...): what (reactions, ...) rates take of each species."""
        scales, rows = [1.0] if self.scales is None else self.scales, []
        for k, scale in enumerate(scales):
            made = [law.stoichiometry[k] for law in self.reactions]
            terms = (-count * rate for count, rate in zip(made, rates, strict=True) if count)
            rows.append(sum(terms, jnp.zeros(rates.shape[1:])) * (1 / scale))
        return stacked(rows)

    def slopes(self, c: Array) -> Array:
        """(reactions, species, nodes): the derivatives of the rates."""
        directions = jnp.eye(len(c))[:, :, None] * jnp.ones_like(c)
        return jnp.stack([jax.jvp(self.rates, (c,), (each,))[1] for each in directions], axis=1)

    def jacobian(self, c: Array, reactivity: Array, least_order: Array | None = None) -> Array:
        """(species, species, nodes): the derivatives of what is consumed.

        With `least_order`, they are raised where a rate's order in a reactant is lower.
        """
        slopes = self.slopes(c)
        if least_order is not None and self.reactions:
            rates = self.rates(c)[:, None] * jnp.sign(c.min(axis=0) + self.width)
            least = least_order * rates / jnp.maximum(abs(c), self.width)
            reactants = np.array([law.stoichiometry for law in self.reactions])[..., None] < 0
            slopes = jnp.where(reactants & (rates > 0) & (slopes < least), least, slopes)
        return self.consumed(reactivity[:, None] * slopes)

    def may_ignite(self, highest: Array) -> Array:
        """Whether a rate falls far from its peak as a reactant rises to its `highest` value."""
        own = replace(self, parameters={name: jnp.max(x) for name, x in self.parameters.items()})
        found = jnp.array(False)
        for k in range(len(highest)):
            c = highest[:, None] * jnp.where(np.arange(len(highest))[:, None] == k, _LEVELS, 1)
            for law in self.reactions:
                if law.stoichiometry[k] < 0 and not law.linear:
                    rates = law(c, *own._setting(c))
                    found |= ((lax.cummax(rates) > _IGNITING * rates) & (rates > 0)).any()
        return found

    def _setting(self, c: Array) -> tuple[Any, Parameters, Array | float]:
        return len(c) * [1.0] if self.scales is None else self.scales, self.parameters, self.width
