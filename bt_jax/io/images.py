"""Voxel images from TIFF stacks, folders of slices, raw, npy, npz and zip files.

Values are the ones stored: palettes, "white is zero" and resolution tags are ignored.
"""

import logging
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bt_jax.core.errors import InputError, unknown
from bt_jax.io.files import reading

Crop = Sequence[Sequence[int]]
"""The first index and the one after the last, along each axis."""

_TIFF = (".tif", ".tiff")
_PICTURE = (".png", ".bmp", ".pgm")


@dataclass(frozen=True)
class Image:
    """An opened image. Its shape is known, and its voxels are not decoded yet."""

    shape: tuple[int, ...]
    decode: Callable[[tuple[slice, ...]], np.ndarray]

    def box(self, crop: Crop | None) -> tuple[slice, ...]:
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


def read_image(path: str | Path, *, crop: Crop | None = None, **layout: Any) -> np.ndarray:
    """The values of an image, or of a part of it.

    `layout` is `shape` and `dtype` for a raw file, or `array` for one of an archive's entries.
    """
    with open_image(path, **layout) as image:
        return image.decode(image.box(crop))


@contextmanager
def open_image(
    path: str | Path,
    *,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    array: str | None = None,
) -> Iterator[Image]:
    """Open a 2D or 3D image. Colours become numbers 0xRRGGBB, unless all of them are grey.

    Args:
        path: A file, or a folder of slices, which are stacked along axis 0 in natural order.
        shape: For a raw file: its shape, with the last axis running fastest.
        dtype: For a raw file: a NumPy type such as "uint8", or ">u2" for big-endian.
        array: For an npz or zip file with several entries: the one to read.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    with reading(path, "image"), ExitStack() as stack:
        if path.is_dir():
            image = _folder(path)
        elif suffix in (".npz", ".zip"):
            image = _archive(stack.enter_context(zipfile.ZipFile(path)), array, stack)
        elif suffix in _TIFF:
            image = _tiff(path, stack)
        elif suffix in _PICTURE:
            pixels = _slice(path)
            image = Image(pixels.shape[:2], lambda box: _stack([pixels], box)[0])
        elif suffix == ".npy":
            image = _mapped(np.load(path, mmap_mode="r"))
        else:
            image = _raw(path, shape, dtype)
        if len(image.shape) not in (2, 3):
            raise InputError(
                f"{path} has shape {image.shape}. Save one channel of it, as a 2D or 3D image."
            )
        yield image


def _mapped(values: np.ndarray) -> Image:
    return Image(values.shape, lambda box: np.array(values[box]))


def _raw(path: Path, shape: Sequence[int] | None, dtype: str | None) -> Image:
    if shape is None or dtype is None:
        raise InputError(
            f"{path} is not a TIFF, PNG, BMP, PGM, npy, npz or zip file. If it is raw, state its "
            '`shape` and `dtype`, such as shape = [400, 400, 400] and dtype = "uint8".'
        )
    try:
        needed = math.prod(shape) * np.dtype(dtype).itemsize
    except TypeError:
        raise unknown("dtype", dtype, ("bool", "uint8", "uint16", ">u2", "float32")) from None
    if needed != path.stat().st_size:
        raise InputError(
            f"{path} has {path.stat().st_size} bytes, but shape {list(shape)} of {dtype} takes "
            f"{needed}. Check `shape` and `dtype`."
        )
    return _mapped(np.memmap(path, dtype, "r", shape=tuple(shape)))


def _archive(archive: zipfile.ZipFile, wanted: str | None, stack: ExitStack) -> Image:
    entries = {
        name.removesuffix(".npy"): name
        for name in archive.namelist()
        if _is_image(Path(name), (".npy", *_TIFF))
    }
    if wanted is None and len(entries) != 1:
        raise InputError(
            f"{archive.filename} holds {len(entries)} npy or TIFF images: {list(entries)[:8]}. "
            "Name one with `array`, or unpack it."
        )
    if wanted is not None and wanted not in entries:
        raise unknown("array", wanted, entries)
    name = entries[wanted or next(iter(entries))]
    if not name.endswith(".npy"):  # TIFF seeks back, and a zip would inflate anew each time
        return _tiff(archive.extract(name, stack.enter_context(TemporaryDirectory())), stack)
    stream = stack.enter_context(archive.open(name))
    npy = np.lib.format
    old = npy.read_magic(stream) == (1, 0)
    shape = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)[0]
    return Image(shape, lambda box: npy.read_array(stack.enter_context(archive.open(name)))[box])


def _tiff(source: Any, stack: ExitStack) -> Image:
    import tifffile

    stack.enter_context(_strict(logging.getLogger("tifffile")))
    tiff = stack.enter_context(tifffile.TiffFile(source))
    pages, series = list(tiff.pages), tiff.series[0]
    first: Any = pages[0]
    plane = (first.imagelength, first.imagewidth)
    if "S" not in series.axes and math.prod(series.shape) > len(pages) * math.prod(plane):
        # One page stands for the whole stack, as in ImageJ's large files.
        return Image(series.shape, lambda box: np.array(series.asarray(out="memmap")[box]))
    if len(series.axes.replace("S", "")) > 3:
        return Image(series.shape, lambda box: series.asarray()[box])  # refused for its shape
    if len(pages) == 1:
        return Image(plane, lambda box: _stack([_page(first)], box)[0])
    return Image((len(pages), *plane), lambda box: _stack(map(_page, pages[box[0]]), box, plane))


@contextmanager
def _strict(logger: logging.Logger) -> Iterator[None]:
    """Raise what the logger would only report: tifffile reads a cut file as a shorter stack."""

    def refuse(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise ValueError(record.getMessage())
        return False

    logger.addFilter(refuse)
    try:
        yield
    finally:
        logger.removeFilter(refuse)


def _page(page: Any) -> np.ndarray:
    """One page, with its colours, if any, along the last axis."""
    pixels = page.asarray()
    return np.moveaxis(pixels, page.axes.index("S"), -1) if "S" in page.axes else pixels


def _folder(folder: Path) -> Image:
    files = sorted((f for f in folder.iterdir() if _is_image(f, _TIFF + _PICTURE)), key=natural)
    if not files:
        raise InputError(f"The folder {folder} holds no TIFF, PNG, BMP or PGM slices.")
    plane = _slice(files[0]).shape[:2]
    return Image((len(files), *plane), lambda box: _stack(map(_slice, files[box[0]]), box, plane))


def _is_image(path: Path, suffixes: Sequence[str]) -> bool:
    return path.suffix.lower() in suffixes and not path.name.startswith(".")


def natural(path: Path | str) -> list[Any]:
    """The key that sorts s2 before s10."""
    return [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", str(path).lower())]


def _slice(path: Path) -> np.ndarray:
    import PIL.Image
    import tifffile

    if path.suffix.lower() not in _TIFF:
        with PIL.Image.open(path) as picture:
            return np.asarray(picture)
    with tifffile.TiffFile(path) as tiff:
        if len(tiff.pages) > 1:
            raise InputError(f"{path} is a whole stack. Name that file, and not its folder.")
        return _page(tiff.pages[0])


def _stack(slices: Any, box: tuple[slice, ...], plane: tuple[int, ...] | None = None) -> np.ndarray:
    """Crop each slice as it is decoded, and give each pixel one value."""
    kept, grey = [], True
    for pixels in slices:
        if plane and pixels.shape[:2] != plane:
            raise InputError(
                f"The slices differ in size: {plane} and {pixels.shape[:2]}. "
                "Remove the ones that are not part of the scan."
            )
        if pixels.ndim == 3:
            pixels = pixels[..., : 3 if pixels.shape[-1] >= 3 else 1]  # without opacity
            grey = grey and bool((pixels == pixels[..., :1]).all())
        kept.append(pixels[box[-2:]].copy())
    volume = np.stack(kept)
    if volume.ndim == 3 or grey:
        return volume if volume.ndim == 3 else volume[..., 0]
    if volume.dtype != np.uint8:
        raise InputError("Colours must have 8 bits a channel. Save the image as greyscale.")
    return volume @ np.array([0x10000, 0x100, 1], np.uint32)
