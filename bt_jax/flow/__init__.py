"""Stokes flow through the pores; permeability and tortuosity."""

from bt_jax.flow.darcy import tortuosity
from bt_jax.flow.field import Flow
from bt_jax.flow.stokes import solve_flow

__all__ = ["Flow", "solve_flow", "tortuosity"]
