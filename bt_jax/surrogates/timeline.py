"""The times at which a surrogate learns curves, and the spline that answers between them."""

import itertools
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from numpy.typing import ArrayLike

from bt_jax.core.model import Model

_INTERVALS = 200  # no gap is much longer than the window over this
_GROWTH = 0.08  # after a jump in the feed, a gap is this share of the time since
_EARLIEST = 1e-3  # the first gap after a jump, as a share of the longest


def front_times(model: Model, last: float) -> np.ndarray:
    """When fronts start: at zero, and at the largest few jumps or sharp turns of the feed."""
    if (feed := getattr(model, "feed", None)) is None:
        return np.zeros(1)
    turns = np.abs(np.asarray(feed.bends)) * last / _INTERVALS  # what they add within one gap
    sizes = np.abs(np.asarray(feed.jumps)) + np.minimum(turns, 1) * (turns > 1e-2)
    largest = np.argsort(-sizes)[:8]
    return np.union1d(0.0, np.asarray(feed.knots)[largest[sizes[largest] > 1e-9]])


def graded_times(times: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """`times`, with zero and enough others for a spline to follow the front after each jump."""
    longest = times[-1] / _INTERVALS
    shortest = max(_EARLIEST * min(longest, times[times > 0][0]), 1e-12 * times[-1])
    rounding = 1e-3 * shortest

    def gap(time: float) -> float:
        since = time - jumps[jumps <= time + rounding].max()
        return float(np.clip(_GROWTH * since, shortest, longest))

    nodes = [0.0]
    for target in np.union1d(times, jumps[jumps < times[-1]]):
        while target - nodes[-1] > 1.2 * (step := gap(nodes[-1])):
            nodes.append(nodes[-1] + min(step, (target - nodes[-1]) / 2))
        if target > nodes[-1] + rounding:
            nodes.append(target)
        elif target in times:  # a jump that differs from an output time by rounding
            nodes[-1] = target
    return np.array(nodes)


class Spline(eqx.Module):
    """Piecewise polynomials in time, several at once.

    Attributes:
        knots: The ends of the pieces.
        taylor: Shape (degree + 1, pieces, functions), the highest power first.
    """

    knots: Array
    taylor: Array

    @classmethod
    def through(
        cls, times: np.ndarray, values: np.ndarray, degree: int, start: np.ndarray, jumps: ArrayLike
    ) -> Self:
        """Interpolate the columns of `values`, anew from the time nearest to each of `jumps`.

        Where the first time is not zero, a straight line leads to it from `start`.
        """
        breaks = np.abs(times - np.reshape(jumps, (-1, 1))).argmin(axis=1)
        parts = []
        for first, last in itertools.pairwise(np.union1d(breaks, [0, len(times) - 1])):
            part = slice(first, last + 1)
            spline = scipy.interpolate.make_interp_spline(
                times[part], values[part], k=min(degree, last - first)
            )
            parts.append(
                [
                    spline(times[first:last], n) / scipy.special.factorial(n)
                    for n in range(degree + 1)
                ]
            )
        taylor = np.concatenate(parts, axis=1)[::-1]
        if times[0] > 0:
            line = np.zeros_like(taylor[:, :1])
            line[-2:, 0] = (values[0] - start) / times[0], start
            times, taylor = np.append(0.0, times), np.concatenate([line, taylor], axis=1)
        return cls(jnp.asarray(times), jnp.asarray(taylor))

    def __call__(self, times: Array) -> Array:
        """The functions at `times`, shape (times, functions)."""
        piece = jnp.searchsorted(self.knots[1:-1], times, side="right")
        since = (times - self.knots[piece])[:, None]
        value, *lower = self.taylor[:, piece]
        for coefficient in lower:
            value = value * since + coefficient
        return value
