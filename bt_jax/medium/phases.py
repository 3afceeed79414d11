"""The phases, and how an image's values are sorted into them."""

import enum
from collections.abc import Mapping, Sequence

import numpy as np

from bt_jax.core.errors import InputError, unknown

Selection = float | Sequence[float] | Mapping[str, float]
"""Image values: one, a list, or a band such as `{"min": 0, "max": 89}` with its ends."""

_MOST_MATERIALS = 32  # each pair of them takes a pass over the image
_LISTED = 8  # values named in an error


class Phase(enum.IntEnum):
    """What fills a voxel. Further porous materials are numbered from 3."""

    PORE = 0
    """Flow and diffusion."""
    INERT = 1
    """Nothing passes."""
    WASHCOAT = 2
    """Slow diffusion and reaction; flow only if it is given a permeability."""


def check_materials(names: Sequence[str]) -> None:
    """Refuse porous materials whose names cannot start a parameter's. Washcoat comes first."""
    if len(names) > _MOST_MATERIALS:
        raise InputError(f"A medium may have {_MOST_MATERIALS} porous materials, not {len(names)}.")
    if names and names[0] != "washcoat":
        raise InputError(f"The first porous material, phase 2, is 'washcoat', not {names[0]!r}.")
    for k, name in enumerate(names):
        if not name.isidentifier() or name in ("pore", "inert", "surface", *names[:k]):
            raise InputError(
                f"A material cannot be called {name!r}. Use letters, digits and underscores, and "
                "a name other than pore, inert, surface, washcoat or another material's."
            )


def segment(image: np.ndarray, selections: Mapping[str, Selection | None]) -> np.ndarray:
    """Each voxel's place among the named phases, of which exactly one must claim it."""
    phases = np.zeros(image.shape, np.uint8)
    claimed = np.zeros(image.shape, bool)
    for phase, (name, selection) in enumerate(selections.items()):
        if selection is None:
            continue
        mask = select(image, selection)
        if (twice := mask & claimed).any():
            raise InputError(
                f"Both {name} and another phase claim {_shares(image, twice)}. "
                "Give each value to one phase."
            )
        phases[mask] = phase
        claimed |= mask
    if not claimed.all():
        *others, last = selections
        raise InputError(
            f"No phase claims {_shares(image, ~claimed)}. "
            f"The image holds {_shares(image, np.ones_like(claimed))}. Give every value to "
            f"{', '.join(others)} or {last}, as a number, a list or a band with min and max."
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
