"""How much memory a job needs, and how much there is."""

from contextlib import suppress
from pathlib import Path

import psutil

from bt_jax.errors import InputError

# Bytes at the peak, fitted to the measurements in docs/commands.md.
_START = 0.7e9
_VOXEL = {"Reading": 12, "Solving": 60}
_CELL = 900
_TIGHT = 0.05  # the share of open voxels that is assumed until the image is decoded

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def needed_memory(job: str, voxels: int, cells: float | None = None) -> float:
    """The peak bytes of "Reading" or "Solving" on `voxels`, of which `cells` are unknowns."""
    if cells is None:
        cells = _TIGHT * voxels if job == "Solving" else 0
    return _START + _VOXEL[job] * voxels + _CELL * cells


def machine_memory() -> int:
    """The bytes of this machine, or of the container where that is less."""
    limits = [psutil.virtual_memory().total]
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(name).read_text()))
    return min(limits)


def require_memory(job: str, voxels: int, cells: float | None = None) -> None:
    """Refuse a job that cannot fit."""
    needed, present = needed_memory(job, voxels, cells), machine_memory()
    if needed > present:
        raise InputError(
            f"{job} {voxels:.3g} voxels needs {'at least' if cells is None else 'about'} "
            f"{needed / 1e9:.3g} GB of memory, and this machine has {present / 1e9:.3g} GB. "
            "Take a smaller part with `crop` in [medium], or merge voxels with `coarsen`."
        )
