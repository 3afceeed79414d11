"""Many curves over ranges of parameters and over media, saved as they come."""

from bt_jax.sweeps.run import sweep, sweep_media
from bt_jax.sweeps.training import resumable

__all__ = ["resumable", "sweep", "sweep_media"]
