"""MetaImage, NRRD, NIfTI and DICOM. Their axes x, y and z become 2, 1 and 0."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from bt_jax.core.errors import InputError
from bt_jax.io.images.image import (
    Box,
    Image,
    listed,
    require_room,
    several_channels,
    stated_spacing,
    whole,
)
from bt_jax.io.images.raw import COMPRESSIONS, streamed
from bt_jax.io.images.slices import natural, stack, uneven

_HEADER = 2**16  # bytes that hold any MetaImage header
_JITTER = 0.25  # of the slices' distance: more than rounding, and less than a missing slice
_NRRD_STREAMS = {"raw": "", "gz": ".gz", "gzip": ".gz", "bz2": ".bz2", "bzip2": ".bz2"}
_SERIES, _INSTANCE = "0020|000e", "0020|0013"
_BETWEEN_SLICES, _THICKNESS = "0018|0088", "0018|0050"


def metaimage(path: Path) -> Image:
    """An mha file, or an mhd file with its data beside it."""
    reader = _reader(path, "MetaImageIO")
    image = _unpacked(reader, [_tag(reader, "ITK_VoxelUnits")])
    with path.open("rb") as file:
        if re.search(rb"CompressedData\s*=\s*[Tt1]", file.read(_HEADER)):
            return image.squeezed(2)

    def layer(index: int, box: Box) -> np.ndarray:
        reader.SetExtractIndex([*(part.start for part in box[::-1]), index])
        reader.SetExtractSize([*(part.stop - part.start for part in box[::-1]), 1])
        return _values(reader)

    def decode(box: Box) -> np.ndarray:
        return np.concatenate([layer(k, box[1:]) for k in range(image.shape[0])[box[0]]])

    return replace(image, decode=decode, piece=0).squeezed(2)


def nrrd(path: Path) -> Image:
    """An nrrd file, or an nhdr file with its data beside it."""
    from nrrd import read_header  # ITK drops "space units", and reads no part by itself

    with path.open("rb") as file:
        header = {key.replace(" ", ""): value for key, value in read_header(file).items()}
        data, start = path, file.tell()
    if "datafile" in header:
        data, start = path.parent / header["datafile"], 0
    reader = _reader(path, "NrrdImageIO")
    image = _unpacked(reader, header.get("spaceunits", header.get("units", []))[::-1])
    packing = _NRRD_STREAMS.get(header["encoding"])
    if packing is None or header.get("byteskip") or header.get("lineskip") or not data.is_file():
        return image.squeezed(2)

    @contextmanager
    def opener() -> Iterator[IO[bytes]]:
        with data.open("rb") as file, ExitStack() as held:
            file.seek(start)
            yield held.enter_context(COMPRESSIONS[packing].open(file)) if packing else file

    dtype = _dtype(reader).newbyteorder(header.get("endian", "little"))
    parts = streamed(opener, image.shape, dtype, 0 if packing else start)
    return replace(parts, spacing=image.spacing).squeezed(2)


def nifti(path: Path) -> Image:
    """A NIfTI or Analyze file. ITK would fill up one that is cut off."""
    import nibabel

    scan: Any = nibabel.load(path)
    values, header = scan.dataobj, scan.header
    unit = header.get_xyzt_units()[0] if "xyzt_units" in header else ""
    edges = [edge if k < 3 else math.nan for k, edge in enumerate(header.get_zooms())]
    itemsize = values.dtype.itemsize if (values.slope, values.inter) == (1, 0) else 8
    spacing = stated_spacing(edges[::-1], [unit.replace("unknown", "")])
    shape = scan.shape[::-1]
    return Image(shape, lambda box: np.array(values[box[::-1]].T), itemsize, 0, spacing).squeezed(2)


def dicom(path: Path) -> Image:
    """One DICOM file, with one frame or many."""
    return _unpacked(_reader(path, "GDCMImageIO"), ["mm"]).squeezed(2)


def dicom_series(files: Sequence[Path]) -> Image:
    """DICOM slices, in the order of their positions, or else of their numbers."""
    readers = {file: _reader(file, "GDCMImageIO") for file in sorted(files, key=natural)}
    series = Counter(_tag(reader, _SERIES) for reader in readers.values())
    if 1 < len(series) < len(files):  # some writers begin a series with each slice
        examples = {_tag(reader, _SERIES): file.name for file, reader in readers.items()}
        raise InputError(
            f"The folder holds {len(series)} DICOM series, those of {listed(examples.values())}. "
            "Keep one in it."
        )
    first = next(iter(readers.values()))
    normal = np.reshape(first.GetDirection(), (3, 3))[:, 2]
    places = {file: normal @ reader.GetOrigin() for file, reader in readers.items()}
    if placed := np.ptp(list(places.values())) > 0:
        distance = np.ptp(list(places.values())) / (len(files) - 1)
    else:
        numbers = (_tag(reader, _INSTANCE) for reader in readers.values())
        places = {
            file: int(n or k) for k, (file, n) in enumerate(zip(readers, numbers, strict=True))
        }
        distance = float(_tag(first, _BETWEEN_SLICES) or _tag(first, _THICKNESS) or "nan")
    files = sorted(places, key=places.__getitem__)
    steps = np.diff([places[file] for file in files])
    usual = np.quantile(steps, 0.5, method="lower") if placed else 1
    if (faulty := abs(steps - usual) >= _JITTER * usual).any():
        raise uneven(files, faulty)

    def pixels(file: Path) -> np.ndarray:
        *plane, frames = readers[file].GetSize()
        if frames > 1:
            raise InputError(f"{file.name} is a whole stack. Name that file, and not its folder.")
        require_room(math.prod(plane) * _dtype(readers[file]).itemsize)
        return _values(readers[file])[0].astype(dtype)

    dtype = np.result_type(*map(_dtype, readers.values()))  # each slice has a scale of its own
    spacing = stated_spacing([distance, *first.GetSpacing()[1::-1]], ["mm"])
    return replace(stack(files, pixels), spacing=spacing)


def _reader(path: Path, kind: str) -> Any:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(kind)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _tag(reader: Any, key: str) -> str:
    return reader.GetMetaData(key).strip() if reader.HasMetaDataKey(key) else ""


def _dtype(reader: Any) -> np.dtype:
    import SimpleITK

    return SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype


def _values(reader: Any) -> np.ndarray:
    import SimpleITK

    try:
        return SimpleITK.GetArrayFromImage(reader.Execute())
    except RuntimeError as error:  # whose text is about ITK's source code
        raise ValueError("the data that its header describes is missing or cut off") from error


def _unpacked(reader: Any, units: Sequence[str]) -> Image:
    if reader.GetNumberOfComponents() > 1:
        raise several_channels(reader.GetNumberOfComponents())
    image = whole(reader.GetSize()[::-1], lambda: _values(reader), _dtype(reader).itemsize)
    return replace(image, spacing=stated_spacing(reader.GetSpacing()[::-1], units))
