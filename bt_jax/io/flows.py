"""Solved flows on disk, so that each medium's is solved once."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from bt_jax.core.errors import InputError
from bt_jax.flow import Flow, solve_flow
from bt_jax.io.cache import source_digest
from bt_jax.io.files import atomic, reading
from bt_jax.medium import Medium


def cached_flow(medium: Medium, sides: str, folder: Path | None) -> Flow:
    """The medium's flow from `folder`, where it is solved into if it is missing or damaged."""
    if folder is None:
        return solve_flow(medium, sides=sides)
    solver = source_digest("flow", "numerics", "medium", "io")
    path = folder / f"{medium.digest}-{sides}-{solver}.npz"
    with suppress(InputError), reading(path, "flow"), np.load(path) as stored:
        faces = tuple(stored[f"arr_{axis}"] for axis in range(3))
        return Flow(medium, faces, float(stored["permeability"]), int(stored["iterations"]), sides)
    flow = solve_flow(medium, sides=sides)
    with suppress(OSError), atomic(path) as draft:  # a full disk only costs the next command time
        np.savez(
            draft, *flow.velocities, permeability=flow.permeability, iterations=flow.iterations
        )
    return flow
