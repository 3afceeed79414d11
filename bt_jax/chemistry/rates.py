"""Reaction rates f(c, parameters), with c in units of the feed. Each acts cell by cell."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from bt_jax.core.parameters import Parameters

Rate = Callable[[Array, Parameters], Array]


def linear(c: Array, parameters: Parameters) -> Array:
    """f = c."""
    return c


def inhibited(c: Array, parameters: Parameters) -> Array:
    """f = c / (1 + inhibition · c)², the Langmuir–Hinshelwood rate of CO on platinum."""
    return c / (1 + parameters["inhibition"] * c) ** 2


RATES: dict[str, Rate] = {"linear": linear, "inhibited": inhibited}


def evaluate_safely(rate: Rate, c: Array, parameters: Parameters, width: float | Array) -> Array:
    """`rate` for trial states of either sign, with a finite slope at zero even for √c.

    The rate is only asked about positive concentrations. It is mirrored about its value at zero,
    and follows its secant within `width` of it.
    """
    at_zero = rate(jnp.full_like(c, 1e-100), parameters)  # at 0 its slopes may be NaN
    rise = rate(jnp.maximum(abs(c), width), parameters) - at_zero
    return at_zero + rise * jnp.clip(c * (1 / width), -1, 1)
