"""TIFF stacks, with what ImageJ, OME and tifffile say of their axes and voxels."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from bt_jax.core.errors import InputError
from bt_jax.io.images.image import (
    Image,
    Spacing,
    require_room,
    several_channels,
    stated_spacing,
    whole,
)
from bt_jax.io.images.raw import streamed
from bt_jax.io.images.slices import one_value, stack

_MOST_CHANNELS = 4  # more are slices: writers call an axis that was not named "channels"
_THUMBNAIL = 2  # a slice has over this many times its area; a page nearer in size is a fault
_COLOUR_CONTRAST = 2  # colours differ this much more than neighbouring pixels do; slices do not


def tiff_stack(path: Path, held: ExitStack) -> Image:
    """A TIFF file, whose pages lie along axis 0."""
    tiff = held.enter_context(_opened(path))
    pages = _full_size(tiff)
    series = max(tiff.series, key=lambda s: (s.keyframe.shape == pages[0].shape, s.size))
    sizes = dict(zip(series.axes, series.shape, strict=True))
    depths = [n for axis, n in zip(series.axes, series.shape, strict=True) if axis not in "YXS"]
    if 1 < sizes.get("C", 1) <= _MOST_CHANNELS:
        raise several_channels(sizes["C"])
    if np.count_nonzero(np.array(depths) > 1) > 1:
        raise InputError(f"{path.name} has shape {series.shape}. Save one channel at one time.")
    if tiff.is_ome and sum(s.shape == series.shape for s in tiff.series) > 1:
        raise InputError(f"{path.name} holds several scans. Save one of them by itself.")
    if len(pages) == 1 and _samples_are_depth(tiff, series):
        image = whole(series.shape, series.asarray, series.dtype.itemsize)
    elif series.size <= len(pages) * pages[0].size:
        image = stack(pages, _pixels).squeezed(2)
    elif series.dataoffset is None:
        raise InputError(f"{path.name} holds only some of its slices. Name the folder of them all.")
    else:  # one page stands for the whole stack, as in ImageJ's large files
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        shape = math.prod(depths), *pages[0].shape
        stored = streamed(lambda: path.open("rb"), shape, dtype, series.dataoffset)
        image = replace(stored, shape=shape[:3], decode=lambda box: one_value(stored.decode(box)))
    return replace(image, spacing=_spacing(tiff, len(image.shape)))


def tiff_slice(path: Path) -> np.ndarray:
    """The pixels of a TIFF file that is one slice of many."""
    with _opened(path) as tiff:
        page, *others = _full_size(tiff)
        if others or (tiff.imagej_metadata or {}).get("images", 1) > 1:
            raise InputError(
                f"{path.name} is a whole stack. Name that file, and not its folder; in a zip, "
                "name it with `array`."
            )
        return _pixels(page)


def slice_spacing(path: Path) -> Spacing | None:
    """That of a stack, from one of its slices."""
    with _opened(path) as tiff:
        return _spacing(tiff, 3)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Raises what tifffile would only report: it reads a cut file as a shorter stack."""
    import tifffile

    def refuse(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise ValueError(record.getMessage())
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(refuse)
    try:
        with tifffile.TiffFile(path) as tiff:
            yield tiff
    finally:
        logger.removeFilter(refuse)


def _full_size(tiff: Any) -> list[Any]:
    """The pages without thumbnails: those marked as such, or one small page at either end."""
    pages = [page.aspage() for page in tiff.pages]
    pages = [page for page in pages if not page.is_reduced] or pages
    areas = [page.imagelength * page.imagewidth for page in pages]
    if len(pages) > 1 and _THUMBNAIL * areas[0] < min(areas[1:]):
        return pages[1:]
    return pages[:-1] if len(pages) > 1 and _THUMBNAIL * areas[-1] < min(areas[:-1]) else pages


def _pixels(page: Any) -> np.ndarray:
    """One page, with its colours, if any, along the last axis."""
    require_room(page.nbytes)
    if "S" not in page.axes:
        return page.asarray()
    if page.photometric.name.startswith("MINIS") and not any(page.extrasamples):  # no opacity
        raise several_channels(page.samplesperpixel)
    return np.moveaxis(page.asarray(), page.axes.index("S"), -1)


def _samples_are_depth(tiff: Any, series: Any) -> bool:
    """Whether one page is a volume: tifffile stores an axis of 3 or 4 voxels as colours."""
    if "Z" in series.keyframe.axes:
        return True
    if series.kind != "shaped" or series.ndim != 3 or "S" not in series.keyframe.axes:
        return False
    if axes := tiff.shaped_metadata[0].get("axes"):
        return "S" not in axes
    if series.axes[-1] != "S" or series.dtype != np.uint8:
        return True
    require_room(series.nbytes)
    values = series.asarray().astype(np.int16)
    *in_plane, across = (np.abs(np.diff(values, axis=k)).sum() for k in range(3))
    return across <= _COLOUR_CONTRAST * max(in_plane)


def _spacing(tiff: Any, ndim: int) -> Spacing | None:
    """The voxel of ImageJ or OME. Bare resolution tags, and inches, are a printer's."""
    if tiff.is_ome:
        (pixels, *_) = ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels")
        edges = [float(pixels.get(f"PhysicalSize{axis}", "nan")) for axis in "ZYX"]
        units = [pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "ZYX"]
    elif (stated := tiff.imagej_metadata) and stated.get("unit") != "inch":
        x, y = (1 / count if count else math.nan for count in tiff.pages.first.resolution)
        edges = [stated.get("spacing", 1 if x == y == 1 else math.nan), y, x]  # it omits a 1
        names = (stated.get(key, stated.get("unit", "")) for key in ("zunit", "yunit", "unit"))
        units = [str(name).replace("\\u00B5", "u") for name in names]
    else:
        return None
    return stated_spacing(edges[-ndim:], units[-ndim:])
