"""Models of the breakthrough curve: in a sample's pores, and in a uniform column."""

from bt_jax.transport.column import ColumnModel
from bt_jax.transport.pore import PoreModel
from bt_jax.transport.reactive_column import ReactiveColumn

__all__ = ["ColumnModel", "PoreModel", "ReactiveColumn"]
