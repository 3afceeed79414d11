"""The three phases, and how an image's values are sorted into them."""

import enum
from collections.abc import Mapping, Sequence

import numpy as np

from bt_jax.core.errors import InputError, unknown

Selection = float | Sequence[float] | Mapping[str, float]
"""Image values: one, a list, or a band such as `{"min": 0, "max": 89}` with its ends."""

_LISTED = 8  # values named in an error


class Phase(enum.IntEnum):
    """What fills a voxel."""

    PORE = 0
    """Flow and diffusion."""
    INERT = 1
    """Nothing passes."""
    WASHCOAT = 2
    """Slow diffusion and reaction, without flow."""


def segment(image: np.ndarray, selections: Mapping[Phase, Selection | None]) -> np.ndarray:
    """The phase of each voxel. Exactly one phase must claim each value in the image."""
    phases = np.zeros(image.shape, np.uint8)
    claimed = np.zeros(image.shape, bool)
    for phase, selection in selections.items():
        if selection is None:
            continue
        mask = select(image, selection)
        if (twice := mask & claimed).any():
            raise InputError(
                f"Both {phase.name.lower()} and another phase claim {_shares(image, twice)}. "
                "Give each value to one phase."
            )
        phases[mask] = phase
        claimed |= mask
    if not claimed.all():
        raise InputError(
            f"No phase claims {_shares(image, ~claimed)}. "
            f"The image holds {_shares(image, np.ones_like(claimed))}. Give every value to "
            "pore, inert or washcoat, as a number, a list or a band with min and max."
        )
    return phases


def select(image: np.ndarray, selection: Selection) -> np.ndarray:
    """The mask of the voxels whose values are selected."""
    if not isinstance(selection, Mapping):
        mask = np.zeros(image.shape, bool)
        for value in np.ravel(selection).tolist():
            mask |= image == value
        return mask
    for key in selection:
        if key not in ("min", "max"):
            raise unknown("end of a band", key, ("min", "max"))
    return (image >= selection.get("min", -np.inf)) & (image <= selection.get("max", np.inf))


def _shares(image: np.ndarray, mask: np.ndarray) -> str:
    values, counts = np.unique(image[mask], return_counts=True)
    shares = 100 * counts / image.size
    if len(values) > _LISTED:
        return f"{len(values)} values from {values[0]:g} to {values[-1]:g} ({shares.sum():.3g} %)"
    return ", ".join(f"{v:.8g} ({share:.3g} %)" for v, share in zip(values, shares, strict=True))
