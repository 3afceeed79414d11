"""The system of equations that every solver is given, and what a solver is."""

import abc
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bt_jax.chemistry.reactions import Reaction
from bt_jax.core.feed import Feed
from bt_jax.core.parameters import Parameters
from bt_jax.core.solution import SMALLEST_CURVE, Solution
from bt_jax.numerics import Network
from bt_jax.runtime.fusion import stored

TIGHTEST = 1e-11
"""Below this tolerance, rounding decides the error."""


class Operator(eqx.Module):
    """capacity · c′ + transport @ c + consumption(c) = source · feed(t), with time in seconds.

    Vectors are in the `Network`'s order. Padding has no volume, and its rows are zero.

    Attributes:
        reactivity: (reactions, nodes), the factor on each rate.
        probe: The curve is `probe @ c`.
        drain: What crosses the ends is `source.sum() * feed − drain @ c`, inwards.
        volume: Each entry's weight in a mean over the sample.
    """

    transport: Network
    capacity: Array
    reactivity: Array
    source: Array
    probe: Array
    drain: Array
    volume: Array


class Kinetics(eqx.Module):
    """Reactions at given parameters. Within `width` of zero, rates follow their secants."""

    reactions: tuple[Reaction, ...]
    parameters: Parameters
    width: Array | float

    def rates(self, c: Array) -> Array:
        """(reactions, nodes), at (species, nodes) concentrations."""
        rates = [reaction(c, self.parameters, self.width) for reaction in self.reactions]
        return jnp.stack([stored(rate) for rate in rates])

    def apparent_constants(self, c: Array) -> Array:
        """(reactions, nodes): each rate over its scarcest reactant's concentration."""
        c = jnp.maximum(c, self.width)
        return abs(self.rates(c)) / jnp.stack([each.scarcest(c) for each in self.reactions])

    def consumed(self, rates: Array) -> Array:
        """(species, ...): what (reactions, ...) rates take of each species."""
        pairs = zip(self.reactions, rates, strict=True)
        return -sum(jnp.stack([made * r for made in each.stoichiometry]) for each, r in pairs)  # type: ignore[return-value]

    def slopes(self, c: Array) -> Array:
        """(reactions, species, nodes): the derivatives of the rates."""
        directions = jnp.eye(len(c))[:, :, None] * jnp.ones_like(c)
        return jnp.stack([jax.jvp(self.rates, (c,), (each,))[1] for each in directions], axis=1)

    def jacobian(self, c: Array, reactivity: Array) -> Array:
        """(species, species, nodes): the derivatives of what is consumed."""
        return self.consumed(reactivity[:, None] * self.slopes(c))


class Equations(eqx.Module):
    """An operator for any parameters: a weighted sum of fixed terms, which reduced models keep."""

    reactions: eqx.AbstractVar[tuple[Reaction, ...]]

    @property
    @abc.abstractmethod
    def reacting(self) -> Array:
        """The nodes where anything may react, padded with a node that has no volume."""

    @abc.abstractmethod
    def weights(self, parameters: Parameters) -> Array:
        """What the parameters that are numbers make of each term."""

    @abc.abstractmethod
    def combined(self, weights: Array, parameters: Parameters) -> Operator:
        """The operator, linear in `weights`. Parameters that are fields change only reactivity."""

    def operator(self, parameters: Parameters) -> Operator:
        return self.combined(self.weights(parameters), parameters)

    @abc.abstractmethod
    def passage(self, parameters: Parameters) -> Array:
        """The seconds that the flow takes to pass the sample."""

    @abc.abstractmethod
    def limiting(self, parameters: Parameters) -> Array:
        """From 0 to 1, how much of the limiter's flux belongs to the equations."""


class Solver(eqx.Module):
    """A way to the curve. Whichever succeeds, it has solved the same equations.

    Attributes:
        tolerance: A bound on the curve's `distance` from the exact one.
    """

    tolerance: Array

    @abc.abstractmethod
    def solve(
        self, equations: Equations, parameters: dict[str, Array], feed: Feed, times: Array
    ) -> Solution:
        """The curve at `times`, differentiable in all but the equations' own arrays."""

    def with_rough_slopes(self) -> Self:
        """The same curves, with derivatives good to about 1e-3 where that is cheaper."""
        return self


def overshoots(curve: Array, feed: Feed, tolerance: Array | float) -> Array:
    """Whether central fluxes have made the curve ring beyond the feed's range."""
    low, high = feed.bounds
    size = jnp.minimum(high - low, 10 * jnp.maximum(abs(curve).max(), SMALLEST_CURVE))
    slack = jnp.maximum(1e-3, 10 * tolerance) * size
    return (curve.min() < low - slack) | (curve.max() > high + slack)
