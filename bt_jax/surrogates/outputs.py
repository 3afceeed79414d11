"""Several outputs as one row of numbers, in which a trace species weighs as much as the main one.

Regressors see only such rows. Everywhere else curves are (curves, times, outputs), without the last
axis for one solute.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bt_jax.core.model import Model
from bt_jax.core.solution import SMALLEST_CURVE
from bt_jax.surrogates.box import Box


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


def central_scales(model: Model, box: Box) -> np.ndarray:
    """The model's scales in the middle of the box."""
    centre = {name: np.mean(ends) for name, ends in box.ranges.items()}
    return np.asarray(model.scales(model.parameters | centre))
