"""A reduced model, which answers for each curve by comparing two nested approximations."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import ArrayLike

from bt_jax.core.feed import Feed
from bt_jax.core.formulas import Formulas
from bt_jax.core.model import Model
from bt_jax.core.parameters import Limits, Parameters
from bt_jax.core.solution import LEAST_ERROR, Solution, Status, distance
from bt_jax.runtime.compiling import is_traced
from bt_jax.runtime.threads import width_for

_SAFETY = 4.0
"""The curve's error is taken as this many times its distance from the coarser one's."""


class Approximation(eqx.Module):
    """The equations' terms on a small basis."""

    @abc.abstractmethod
    def solve(
        self, weights: Array, parameters: dict[str, Array], feed: Feed, times: Array
    ) -> Solution:
        """The curve for these weights on the terms. Its `error` goes unread."""


class ReducedModel(Model):
    """Stands in for a model within ranges, at the times that it was built for.

    A curve fails if its estimated error exceeds the tolerance, or if it needs the limiter. Where a
    call would then raise, the full model gives the curve.

    Attributes:
        full: The model that it stands in for, with `equations`, `feed` and `tolerance`.
        fine, coarse: The approximation that gives the curve, and one on part of its basis.
        mixing: From the equations' weights to those of the approximations' terms.
        full_solves: How many it took to build and check.
    """

    parameters: dict[str, Array]
    full: Any
    fine: Approximation
    coarse: Approximation
    mixing: Array
    full_solves: Array
    bounds: tuple[tuple[str, Limits], ...] = eqx.field(static=True)
    last_time: float = eqx.field(static=True)

    @property
    def limits(self) -> Mapping[str, Limits]:
        return dict(self.bounds)

    @property
    def formulas(self) -> Formulas:
        return self.full.formulas

    @property
    def at_once(self) -> int:
        return width_for()

    @property
    def window(self) -> Limits:
        return Limits(high=self.last_time)

    @property
    def identity(self) -> Mapping[str, str]:
        return self.full.identity

    @property
    def tolerance(self) -> Array:
        return self.full.tolerance

    def anonymous(self) -> "ReducedModel":
        return self.replaced(full=self.full.anonymous())

    def solve(self, parameters: Parameters, times: ArrayLike, *, throw: bool = True) -> Solution:
        found = super().solve(parameters, times, throw=False)
        if throw and not is_traced(found) and int(found.status) != Status.OK:
            return self.full.solve(parameters, times)
        return found

    def solve_each(
        self,
        points: Sequence[Parameters],
        times: ArrayLike,
        stand_in: Model | None = None,
        *,
        throw: bool = True,
    ) -> Iterator[Solution]:
        return self.full.solve_each(points, times, self, throw=throw)

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        inputs = (
            self.mixing @ self.full.equations.weights(parameters),
            parameters,
            self.full.feed,
            times,
        )
        found, check = self.fine.solve(*inputs), self.coarse.solve(*lax.stop_gradient(inputs))
        change = distance(lax.stop_gradient(found.curve), check.curve)
        error = jnp.maximum(_SAFETY * change, LEAST_ERROR * self.tolerance)
        sound = (error <= self.tolerance) & (check.status == Status.OK)
        sound &= self.full.equations.limiting(parameters) == 0
        status = jnp.where(sound, found.status, Status.NOT_CONVERGED)
        counts = found.counts | {"full_solves": self.full_solves}
        return Solution(found.curve, status, error, counts, found.mass_balance_error)
