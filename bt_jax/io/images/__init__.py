"""Voxel images from the files that scanners and their programs write.

Each format's library is imported when a file needs it.
"""

from bt_jax.io.images.image import Image
from bt_jax.io.images.opening import open_image, read_image, read_voxel_size
from bt_jax.io.images.slices import natural

__all__ = ["Image", "natural", "open_image", "read_image", "read_voxel_size"]
