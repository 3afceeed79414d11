"""Stokes flow through the pores; permeability and tortuosity."""

from bt_jax.flow.field import Flow

__all__ = ["Flow"]
