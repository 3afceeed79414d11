"""Polynomial interpolation of curves on a full grid of Chebyshev nodes."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebpts1

from bt_jax.core.model import Model
from bt_jax.core.parameters import Limits
from bt_jax.core.solution import Solution, Status
from bt_jax.surrogates.box import Box, bend, unbend


def grid(counts: Sequence[int], stretch: np.ndarray) -> np.ndarray:
    """The nodes in the unit box, the last axis running fastest."""
    return unbend(np.array(list(itertools.product(*map(chebpts1, counts)))), stretch)


def shares(points: Any, counts: Sequence[int], stretch: Any) -> Any:
    """Each node's share in the interpolant at each of `points`, in NumPy or JAX."""
    xp = points.__array_namespace__()
    weights = xp.ones((len(points), 1))
    for x, count in zip(bend(points, stretch).T, counts, strict=True):
        lagrange = xp.vander(x, count) @ np.linalg.inv(np.vander(chebpts1(count)))
        weights = (weights[:, :, None] * lagrange[:, None]).reshape(len(points), -1)
    return weights


class Table(Model):
    """Stands in for a model, from its `values` at `times` on a grid with logarithmic axes.

    Attributes:
        error: The relative error that it owns up to.
    """

    parameters: dict[str, Array]
    times: Array
    values: Array
    error: Array
    box: Box
    counts: tuple[int, ...] = eqx.field(static=True)

    @property
    def limits(self) -> Mapping[str, Limits]:
        return {name: Limits(*ends) for name, ends in self.box.ranges.items()}

    @property
    def identity(self) -> Mapping[str, str]:
        return {}

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        point = jnp.stack(self.box.to_unit(parameters))[None]
        curve = shares(point, self.counts, self.box.log_stretch)[0] @ self.values
        return Solution(jnp.interp(times, self.times, curve), jnp.asarray(Status.OK), self.error)
