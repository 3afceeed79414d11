"""A reduced model, which answers for each curve by comparing two nested approximations."""

import abc
from collections.abc import Mapping

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.core.feed import Feed
from bt_jax.core.model import Model
from bt_jax.core.parameters import Limits
from bt_jax.core.solution import Solution, Status, distance
from bt_jax.runtime.threads import width_for
from bt_jax.solvers.equations import Equations

_SAFETY = 3.0
"""The curve's error is taken as this many times its distance from the coarser one's."""


class Approximation(eqx.Module):
    """The equations' terms on a small basis."""

    @abc.abstractmethod
    def solve(
        self, weights: Array, parameters: dict[str, Array], feed: Feed, times: Array
    ) -> Solution:
        """The curve for these weights on the terms. Its `error` leaves the basis's out."""


class ReducedModel(Model):
    """Stands in for a model within ranges, at the times that it was built for.

    A curve whose estimated error exceeds `tolerance` fails, and so does one that needs the limiter.

    Attributes:
        fine, coarse: The approximation that gives the curve, and one on part of its basis.
        mixing: From the equations' weights to those of the approximations' terms.
        full_solves: How many it took to build and check.
    """

    parameters: dict[str, Array]
    equations: Equations
    feed: Feed
    fine: Approximation
    coarse: Approximation
    mixing: Array
    tolerance: Array
    full_solves: Array
    bounds: tuple[tuple[str, Limits], ...] = eqx.field(static=True)
    last_time: float = eqx.field(static=True)
    origin: tuple[tuple[str, str], ...] = eqx.field(static=True)

    @property
    def limits(self) -> Mapping[str, Limits]:
        return dict(self.bounds)

    @property
    def at_once(self) -> int:
        return width_for()

    @property
    def window(self) -> Limits:
        return Limits(high=self.last_time)

    @property
    def identity(self) -> Mapping[str, str]:
        return dict(self.origin)

    def anonymous(self) -> "ReducedModel":
        return self.replaced(origin=())

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        inputs = self.mixing @ self.equations.weights(parameters), parameters, self.feed, times
        found, check = self.fine.solve(*inputs), self.coarse.solve(*lax.stop_gradient(inputs))
        change = distance(lax.stop_gradient(found.curve), check.curve)
        error = jnp.maximum(_SAFETY * change, found.error)
        sound = (error <= self.tolerance) & (check.status == Status.OK)
        sound &= self.equations.limiting(parameters) == 0
        status = jnp.where(sound, found.status, Status.NOT_CONVERGED)
        counts = found.counts | {"full_solves": self.full_solves}
        return Solution(found.curve, status, error, counts, found.mass_balance_error)
