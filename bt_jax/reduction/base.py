"""What the reduced models for linear and other rates share: their scope, and where to test them."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from bt_jax.core.feed import Feed
from bt_jax.core.model import Model
from bt_jax.core.parameters import Limits, Ranges
from bt_jax.runtime import machine
from bt_jax.runtime.threads import width_for
from bt_jax.transport.physics import term_weights

if TYPE_CHECKING:
    from bt_jax.transport.pore import PoreModel

CHECKS = 6
"""A reduced model is done once this many unseen points in a row have met the tolerance."""


class ReducedModel(Model):
    """Stands in for a `PoreModel` within `ranges`, at the times that it was built for.

    Attributes:
        error: The largest error against full solves at the last `CHECKS` unseen points.
        full_solves: How many it took to build and check.
    """

    parameters: dict[str, Array]
    length: Array
    feed: Feed
    tolerance: Array
    error: Array
    full_solves: Array
    bounds: tuple[tuple[str, Limits], ...] = eqx.field(static=True)
    last_time: float = eqx.field(static=True)
    origin: tuple[tuple[str, str], ...] = eqx.field(static=True)

    @classmethod
    def of(cls, model: "PoreModel", ranges: Ranges, times: Array, **own: Any) -> Self:
        """Not yet checked, with a subclass's `own` fields. Numbers without a range are held."""
        numbers = {name: value for name, value in model.parameters.items() if not value.ndim}
        spans = {name: (value, value) for name, value in numbers.items()} | dict(ranges)
        return cls(
            parameters=numbers,
            length=model.physics.length,
            feed=model.feed,
            tolerance=model.tolerance,
            error=jnp.full((), jnp.nan, float),
            full_solves=jnp.zeros((), int),
            bounds=tuple((name, Limits(float(a), float(b))) for name, (a, b) in spans.items()),
            last_time=float(times.max()),
            origin=tuple(model.identity.items()),
            **own,
        )

    def checked(self, errors: list[float], full_solves: int) -> Self:
        """With the evidence for it."""
        return dataclasses.replace(
            self, error=jnp.asarray(max(errors), float), full_solves=jnp.asarray(full_solves, int)
        )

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


def has_room(cells: int, bytes_a_cell: float) -> bool:
    """Whether the memory holds the building of a reduced model, its compiled programs included."""
    return 1.5e9 + bytes_a_cell * cells <= machine.memory()


def trial_points(ranges: Ranges, count: int = 64) -> list[dict[str, float]]:
    """The centre, the corners, then a spread that leans to the edges, where errors are largest.

    Every other point is spread in the logarithm, so that both ends of a wide range are tried.
    """
    low, high = np.array(list(ranges.values()), dtype=float).T
    spread = (1 - np.cos(np.pi * scipy.stats.qmc.Halton(len(low), seed=0).random(count))) / 2
    shares = np.vstack(
        [np.full(len(low), 0.5), list(itertools.product((0, 1), repeat=len(low))), spread]
    )
    points = low + shares * (high - low)
    positive = low > 0
    points[::2, positive] = (
        low[positive] * (high[positive] / low[positive]) ** shares[::2, positive]
    )
    return [dict(zip(ranges, map(float, row), strict=True)) for row in np.clip(points, low, high)]


@jax.jit
def weights_in_seconds(parameters: dict[str, Array], length: Array) -> Array:
    """The terms' weights with time in seconds, and with a uniform activity folded in."""
    weights, unit = term_weights(parameters, length), length / parameters["velocity"]
    activity = parameters.get("activity", 1.0)
    return jnp.array(
        weights._replace(
            reaction=weights.reaction * (1.0 if jnp.ndim(activity) else activity),
            pore_storage=weights.pore_storage * unit,
            coat_storage=weights.coat_storage * unit,
        )
    )
