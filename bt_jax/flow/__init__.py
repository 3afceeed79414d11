"""Stokes–Brinkman flow through pores and porous materials; permeability and tortuosity."""

from bt_jax.flow.darcy import tortuosity
from bt_jax.flow.field import Flow
from bt_jax.flow.solve import solve_flow

__all__ = ["Flow", "solve_flow", "tortuosity"]
