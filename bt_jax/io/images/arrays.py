"""Files of named arrays: HDF5 and MATLAB."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bt_jax.io.images.image import Image, chosen, several_channels, stated_spacing, whole

_MATLAB_BYTES = {"logical": 1, "single": 4, "double": 8} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def hdf5(path: Path, wanted: str | None, held: ExitStack) -> Image:
    """A dataset. Its voxel size is the attribute that Fiji and ilastik write."""
    import h5py

    file = held.enter_context(h5py.File(path, "r"))
    shapes = {}

    def visit(name: str, entry: Any) -> None:
        if isinstance(entry, h5py.Dataset) and entry.dtype.kind in "biuf":
            shapes[name] = entry.shape or ()

    file.visititems(visit)
    data = file[_scan(wanted and wanted.lstrip("/"), shapes)]
    for axis, count in zip(data.dims, data.shape, strict=True):
        if axis.label.lower() in ("c", "channel", "channels") and count > 1:
            raise several_channels(count)
    piece = math.prod(data.chunks or [0])
    image = Image(data.shape, data.__getitem__, data.dtype.itemsize, piece).squeezed(3)
    if "MATLAB_class" in data.attrs:
        return image.transposed()
    edges = data.attrs.get("element_size_um", [])[-len(image.shape) :]
    spacing = stated_spacing(edges, ["um"]) if len(edges) == len(image.shape) else None
    return Image(image.shape, image.decode, image.itemsize, piece, spacing)


def matlab(path: Path, wanted: str | None, held: ExitStack) -> Image:
    """A variable, with its axes in MATLAB's own order."""
    from scipy import io

    if io.matlab.matfile_version(path)[0] == 2:  # saved with -v7.3
        return hdf5(path, wanted, held)
    found = {name: (shape, kind) for name, shape, kind in io.whosmat(path) if kind in _MATLAB_BYTES}
    name = _scan(wanted, {name: shape for name, (shape, _) in found.items()})
    shape, kind = found[name]
    return whole(shape, lambda: io.loadmat(path, variable_names=[name])[name], _MATLAB_BYTES[kind])


def _scan(wanted: str | None, shapes: Mapping[str, Sequence[int]]) -> str:
    """The name of the scan, among numbers, lists and previews."""
    axes = {name: sum(n > 1 for n in shape) for name, shape in shapes.items()}
    return chosen(wanted, [k for k in axes if axes[k] > 1], [k for k in axes if axes[k] > 2])
