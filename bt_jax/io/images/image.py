"""An opened image, and what the readers of all formats share."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bt_jax.core.errors import InputError, unknown
from bt_jax.core.units import parse_unit, registry
from bt_jax.runtime import machine

Crop = Sequence[Sequence[int]]
"""The first index and the one after the last, along each axis."""

Box = tuple[slice, ...]

_COPIES = 2  # of what a decoder unpacks: its own, and the array made from it


class Spacing(NamedTuple):
    """The voxel's edge along each axis, as a header states it; NaN where it states none."""

    edges: tuple[float, ...]
    in_metres: bool


@dataclass(frozen=True)
class Image:
    """An opened image. Its header is known, and its voxels are not decoded yet.

    Attributes:
        shape: The number of voxels along each axis.
        decode: Gives the values in a box, whose first slice may have a step.
        itemsize: The bytes of a decoded voxel.
        piece: The voxels that are unpacked at once, however small the box.
        spacing: The header's, unless that is absent or only a default.
    """

    shape: tuple[int, ...]
    decode: Callable[[Box], np.ndarray]
    itemsize: int
    piece: int = 0
    spacing: Spacing | None = None

    def box(self, crop: Crop | None) -> Box:
        """The slices that `crop` stands for."""
        if crop is None:
            return tuple(slice(0, n) for n in self.shape)
        if len(crop) != len(self.shape) or not all(
            len(ends) == 2 and 0 <= ends[0] < ends[1] <= n
            for ends, n in zip(crop, self.shape, strict=True)
        ):
            raise InputError(
                f"crop = {crop} does not fit the image. Give a rising [start, stop] for each "
                f"axis, within {[[0, n] for n in self.shape]}."
            )
        return tuple(slice(*ends) for ends in crop)

    def read(self, box: Box) -> np.ndarray:
        """The values in `box`, if there is room for them."""
        require_room(self.piece * self.itemsize)
        voxels = math.prod(len(range(n)[part]) for part, n in zip(box, self.shape, strict=True))
        require_room(voxels * self.itemsize, "Take a part of it with `crop`.")
        values = self.decode(box)
        if values.dtype.kind not in "biuf":
            raise InputError(f"The image holds {values.dtype}. Save one real number a voxel.")
        return values

    def squeezed(self, ndim: int) -> Self:
        """Without axes of length 1, from the first on, until `ndim` are left."""
        if len(self.shape) <= ndim or 1 not in self.shape:
            return self
        k, spacing = self.shape.index(1), self.spacing
        return replace(
            self,
            shape=self.shape[:k] + self.shape[k + 1 :],
            decode=lambda box: self.decode((*box[:k], slice(0, 1), *box[k:])).squeeze(k),
            spacing=spacing and spacing._replace(edges=spacing.edges[:k] + spacing.edges[k + 1 :]),
        ).squeezed(ndim)

    def transposed(self) -> Self:
        """With its axes in reverse order."""

        def decode(box: Box) -> np.ndarray:
            unstepped = slice(box[0].start, box[0].stop)
            return self.decode((*box[:0:-1], unstepped)).T[:: box[0].step]

        spacing = self.spacing and self.spacing._replace(edges=self.spacing.edges[::-1])
        return replace(self, shape=self.shape[::-1], decode=decode, spacing=spacing)


def whole(shape: Sequence[int], load: Callable[[], np.ndarray], itemsize: int) -> Image:
    """An image that can only be unpacked whole."""
    once = functools.cache(load)
    return Image(tuple(shape), lambda box: once()[box].copy(), itemsize, math.prod(shape))


def require_room(
    size: float, remedy: str = "Save it as raw or as TIFF slices, and take a part with `crop`."
) -> None:
    """Refuse to unpack `size` bytes at once where they cannot fit."""
    if _COPIES * size > (present := machine.memory()):
        raise InputError(
            f"The image unpacks to {size / 1e9:.3g} GB and needs {_COPIES} times that memory, "
            f"but this machine has {present / 1e9:.3g} GB. {remedy}"
        )


def stated_spacing(edges: Sequence[float], units: Sequence[str]) -> Spacing | None:
    """A header's edges, with a unit each or none. 1 mm, or 1 of nothing, is a writer's default."""
    stated = np.array([edge if edge > 0 else np.nan for edge in edges], float)
    known = ~np.isnan(stated)
    if not known.any() or ((stated[known] == 1).all() and set(units) <= {"", "mm"}):
        return None
    metres = stated * [_metres(unit) for unit in units or [""]]
    in_metres = not np.isnan(metres[known]).any()
    # Seven digits drop the noise of headers in single precision.
    return Spacing(tuple(float(f"{x:.7g}") for x in (metres if in_metres else stated)), in_metres)


def _metres(name: str) -> float:
    unit = parse_unit(name) if name else None
    is_length = unit is not None and unit.is_compatible_with("m")
    return registry().Quantity(1, unit).m_as("m") if is_length else np.nan


def chosen(wanted: str | None, names: Collection[str], likely: Collection[str] = ()) -> str:
    """The `wanted` one of a file's arrays; else the only one, or the only `likely` one."""
    if not names:
        raise InputError("The file holds no 2D or 3D image.")
    if wanted is None and len(likely or names) > 1:
        raise InputError(
            f"The file holds {len(names)} images: {listed(names)}. Name one with `array`."
        )
    if wanted is not None and wanted not in names:
        raise unknown("array", wanted, names)
    return wanted or next(iter(likely or names))


def listed(names: Iterable[object], most: int = 6) -> str:
    """The first few names, for an error."""
    words = list(map(str, names))
    return ", ".join(words[:most]) + ", …" * (len(words) > most)


def several_channels(count: int) -> InputError:
    """The error for an image with more than one value a voxel."""
    return InputError(f"The image has {count} channels. Save one channel, as a 2D or 3D image.")
