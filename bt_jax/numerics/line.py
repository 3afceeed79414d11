"""Convection and dispersion along a line, and a direct solve with it.

The scheme is the local discontinuous Galerkin method (Cockburn and Shu 1998) with parabolas, held
at three Gauss points in each element. What leaves an element is then of fifth order. An element
sees only two numbers of its neighbours: the value that comes from upstream, and the gradient that
comes from downstream.
"""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from bt_jax.numerics import blocks
from bt_jax.numerics.coupled import Coupled
from bt_jax.runtime.fusion import stored

_GAUSS = np.polynomial.legendre.leggauss(3)
POINTS, WEIGHTS = (1 + _GAUSS[0]) / 2, _GAUSS[1] / 2
"""In an element from 0 to 1. A species' nodes are the first points of all elements, and so on."""

_POWERS = np.linalg.inv(np.vander(POINTS, increasing=True))  # from values to coefficients
_START, END = _POWERS[0], _POWERS.sum(axis=0)
_SLOPES = _POWERS[1] + 2 * POINTS[:, None] * _POWERS[2]
_LIFT = _START / WEIGHTS  # the gradient that a unit jump at an element's start stands for
_WEAK = _SLOPES.T * WEIGHTS


class Line(Coupled):
    """The same transport for each mobile species, in arrays of shape (points, elements).

    Attributes:
        own: (points, points, elements).
        upstream, downstream: What a unit value, or gradient, from that side takes from each node.
        gradient: Each node's weight in the gradient that its element sends upstream.
        passing: (2, elements): the flux out of an element, for each unit of its last value and of
            the next one's gradient.
    """

    own: Array
    upstream: Array
    downstream: Array
    gradient: Array
    passing: Array
    count: int = eqx.field(static=True)

    @classmethod
    def of(cls, widths: Array, speed: Array, dispersion: Array, mobile: int, immobile: int) -> Self:
        """With a given flux in, and no gradient out. Trailing widths of zero are padding."""
        real = widths > 0
        per_width = jnp.where(real, 1 / jnp.where(real, widths, 1), 0)
        joined = real.at[0].set(False)
        to_value = real * speed + dispersion * (_START @ _LIFT) * _next(per_width)
        to_gradient = -dispersion * _next(real)
        slopes = per_width * (_SLOPES[..., None] + np.outer(_LIFT, _START)[..., None] * joined)
        gradient = jnp.tensordot(_START, slopes, axes=1)
        own = np.outer(END, END)[..., None] * to_value - _WEAK[..., None] * real * speed
        own += dispersion * (joined * _START[:, None, None] * gradient)
        own += dispersion * jnp.tensordot(_WEAK, slopes, axes=1)
        upstream = _START[:, None] * _previous(to_value)
        upstream += (_WEAK @ _LIFT)[:, None] * dispersion * per_width
        couplings = own, -(joined * upstream), END[:, None] * to_gradient, gradient
        return cls(*couplings, jnp.stack([to_value, to_gradient]), mobile, immobile=immobile)

    @property
    def mobile(self) -> int:
        return self.count

    @property
    def inlet(self) -> Array:
        """Each node's share of a flux into the line."""
        return jnp.zeros_like(self.gradient).at[:, 0].set(_START).ravel()

    def value_after(self, element: Array) -> Array:
        """Each node's weight in the concentration at the end of an element."""
        return (END[:, None] * (jnp.arange(self.own.shape[-1]) == element)).ravel()

    def flux_after(self, element: Array) -> Array:
        """The same for the flux there."""
        beyond = self.gradient * (jnp.arange(self.own.shape[-1]) == element + 1)
        by_value, by_gradient = self.passing[:, element]
        return by_value * self.value_after(element) + by_gradient * beyond.ravel()

    def outflow(self, c: Array) -> Array:
        c = stored(c).reshape(len(c), len(POINTS), -1)
        value, gradient = _sent(self.gradient, c)
        within = sum(self.own[:, k] * c[:, k, None] for k in range(len(POINTS)))
        return (within + self._taken(_previous(value), _next(gradient))).reshape(len(c), -1)

    def factorised(self) -> "Factors":
        """The means to solve with this matrix, for a power of two of elements."""
        assert self.local is not None
        immobile = blocks.Elimination.of(self.local, self.mobile)
        count, points = self.mobile, len(POINTS)
        each, at = np.eye(count), np.eye(points)
        local = immobile.schur.reshape(count, 1, count, points, -1) * at[:, None, :, None]
        matrix = local + each[:, None, :, None, None] * self.own[:, None]
        inverse = blocks.inverse(stored(matrix.reshape(count * points, count * points, -1)))
        columns = inverse.reshape(count * points, count, points, -1)
        pulls = [-_weighted(side, columns) for side in (self.upstream, self.downstream)]
        response = stored(jnp.concatenate(pulls, axis=1))
        by_input = response.reshape(count, points, 2 * count, -1).swapaxes(1, 2)
        scattering, joins = stored(jnp.concatenate(_sent(self.gradient, by_input))), []
        while scattering.shape[-1] > 1:
            join, scattering = _Join.of(scattering)
            joins.append(join)
        return Factors(immobile, self.gradient, inverse, response, tuple(joins))

    def _taken(self, value: Array, gradient: Array) -> Array:
        return self.upstream * value[:, None] + self.downstream * gradient[:, None]


class _Join(NamedTuple):
    """Joins neighbouring stretches in pairs, by Redheffer's star product.

    A stretch sends out a value and a gradient, linear in the two that come in. Between a pair
    pass the first one's value and the second one's gradient: the inner unknowns.

    Attributes:
        echo: The inner unknowns, from what the two would send each other without them.
        entering: The same, from what comes into the pair.
        leaving: What the pair sends out, from the inner unknowns.
    """

    echo: Array
    entering: Array
    leaving: Array

    @classmethod
    def of(cls, scattering: Array) -> tuple["_Join", Array]:
        """With the pairs' own scattering matrices."""
        half = len(scattering) // 2
        forward = (np.arange(2 * half) < half)[:, None, None]
        through = forward == forward.swapaxes(0, 1)
        inner, outer = _sides(forward, scattering)
        echo = stored(blocks.inverse(jnp.eye(2 * half)[..., None] - jnp.where(through, 0, inner)))
        entering = stored(blocks.product(echo, jnp.where(through, inner, 0)))
        leaving = jnp.where(through, outer, 0)
        joined = blocks.product(leaving, entering) + jnp.where(through, 0, outer)
        return cls(echo, entering, leaving), stored(joined)


class Factors(NamedTuple):
    """Solves on a line in as many passes as its elements can be halved.

    Attributes:
        inverse: Of each element's own matrix.
        response: Its nodes' values for a unit of each number that comes in.
    """

    immobile: blocks.Elimination
    gradient: Array
    inverse: Array
    response: Array
    joins: tuple[_Join, ...]

    def solve(self, rhs: Array) -> Array:
        """For (species, nodes) right-hand sides."""
        count, load = len(self.immobile.schur), self.immobile.load(rhs)
        alone = stored(blocks.apply(self.inverse, stored(load.reshape(len(self.inverse), -1))))
        sent = jnp.concatenate(_sent(self.gradient, alone.reshape(count, len(POINTS), -1)))
        forward, inners = (np.arange(2 * count) < count)[:, None], []
        for join in self.joins:
            inner, outer = _sides(forward, stored(sent))
            inners.append(stored(blocks.apply(join.echo, inner)))
            sent = outer + blocks.apply(join.leaving, inners[-1])
        coming = jnp.zeros((2 * count, 1))
        for join, inner in zip(self.joins[::-1], inners[::-1], strict=True):
            inner += blocks.apply(join.entering, coming)
            both = jnp.where(forward, coming, inner), jnp.where(forward, inner, coming)
            coming = stored(jnp.stack(both, axis=-1).reshape(2 * count, -1))
        x = alone + blocks.apply(self.response, coming)
        return self.immobile.expanded(x.reshape(count, -1), rhs)


def _sides(forward: np.ndarray, rows: Array) -> tuple[Array, Array]:
    """Of each pair's rows, those that face its middle, and those that face away."""
    first, second = rows[..., ::2], rows[..., 1::2]
    return jnp.where(forward, first, second), jnp.where(forward, second, first)


def _weighted(weights: Array | np.ndarray, c: Array) -> Array:
    return sum(weights[k] * c[..., k, :] for k in range(len(POINTS)))  # type: ignore[return-value]


def _sent(gradient: Array, c: Array) -> tuple[Array, Array]:
    """Each element's last value and first gradient, from (..., points, elements) values."""
    return _weighted(END, c), _weighted(gradient, c)


def _next(x: Array) -> Array:
    return jnp.concatenate([x[..., 1:], jnp.zeros_like(x[..., :1])], axis=-1)


def _previous(x: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(x[..., :1]), x[..., :-1]], axis=-1)
