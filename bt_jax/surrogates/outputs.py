"""Several outputs as one row of numbers, in which a trace species weighs as much as the main one.

Regressors see only such rows. Everywhere else curves are (curves, times, outputs), without the last
axis for one solute.
"""

import functools
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bt_jax.core.model import Model
from bt_jax.core.parameters import Parameters
from bt_jax.core.solution import SMALLEST_CURVE
from bt_jax.surrogates.solves import tolerance_of

_LEAST_TRACE = 1e-9  # of its scale: a smaller output may be little more than rounding


class Outputs(NamedTuple):
    """A model's outputs by name, with the size of each.

    Attributes:
        scales: As from `Model.scales`; None for one solute.
        sizes: What each is divided by in a row: its RMS, or the `floor`.
    """

    names: tuple[str, ...]
    scales: np.ndarray | None
    sizes: np.ndarray

    @classmethod
    def of(cls, names: tuple[str, ...], scales: np.ndarray, curves: np.ndarray) -> Self:
        """With the sizes that the outputs have in `curves`."""
        if not names:
            return cls((), None, np.ones(()))
        scales = np.where(scales > 0, scales, 1.0)
        return cls(names, scales, np.maximum(np.sqrt(np.mean(curves**2, (0, 1))), floor(scales)))

    def rows(self, curves: np.ndarray) -> np.ndarray:
        """One row for each curve."""
        return (curves / self.sizes).reshape(len(curves), -1)

    def curves(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `rows`."""
        return rows.reshape(len(rows), -1, *self.sizes.shape) * self.sizes


def floor(scales: ArrayLike | None) -> np.ndarray:
    """The RMS below which an output's error is absolute, as a solver's is."""
    return np.zeros(()) if scales is None else SMALLEST_CURVE * np.asarray(scales)


def resolved_scales(
    model: Model, points: Parameters, times: np.ndarray, curves: np.ndarray
) -> np.ndarray:
    """The scales of a model that gave `curves` at `points`, lowered for traces that it resolves.

    An output below the floor may be a by-product, or mere noise that would spoil the fit of all.
    A tighter solve where it is largest tells which.
    """
    scales = np.array(model.scales(model.parameters | {n: np.median(x) for n, x in points.items()}))
    if not model.outputs:
        return scales
    tolerance, sizes = tolerance_of(model), np.sqrt(np.mean(curves**2, axis=1))
    tighter, pooled = model.with_tolerance(tolerance / 10) if tolerance else model, _rms(sizes)

    @functools.cache
    def change(row: int) -> np.ndarray:
        point = {name: x[row] for name, x in points.items()}
        return _rms(np.asarray(tighter.solve(point, times, throw=False).curve) - curves[row])

    if tolerance and tolerance_of(tighter) >= tolerance:
        return scales
    for k in np.flatnonzero((pooled > 0) & (pooled < floor(scales))):
        row = int(sizes[:, k].argmax())
        excess = change(row)[k] / sizes[row, k] / tolerance if tolerance else 0.0
        lowest = np.maximum(excess * pooled[k], _LEAST_TRACE * scales[k])  # NaN after a failure
        scales[k] = np.fmin(scales[k], lowest / SMALLEST_CURVE)
    return scales


def _rms(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.mean(values**2, axis=0)))
