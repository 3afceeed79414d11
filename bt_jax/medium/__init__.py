"""The voxel image: its phases, its connectivity, and ways to generate or prepare one."""

from bt_jax.medium.edits import add_buffers, block_crops, coarsen, coat, refine, split, to_cubes
from bt_jax.medium.phases import Phase, Selection
from bt_jax.medium.spheres import sphere_packing
from bt_jax.medium.surfaces import surface_areas
from bt_jax.medium.voxels import Medium

__all__ = [
    "Medium",
    "Phase",
    "Selection",
    "add_buffers",
    "block_crops",
    "coarsen",
    "coat",
    "refine",
    "sphere_packing",
    "split",
    "surface_areas",
    "to_cubes",
]
