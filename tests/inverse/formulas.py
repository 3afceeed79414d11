"""Models in closed form, whose fits are known."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bt_jax.core.model import Model
from bt_jax.core.parameters import Limits
from bt_jax.core.solution import Solution


class Formula(Model):
    """A curve in closed form, of the parameters a and b."""

    formula: Callable = eqx.field(static=True)
    parameters: dict = eqx.field(default_factory=dict)
    limits = property(lambda self: {"a": Limits(low=-np.inf), "b": Limits(low=-np.inf)})
    identity = property(lambda self: {})

    def evaluate(self, parameters, times):
        return Solution(self.formula(times, **parameters), jnp.array(0), jnp.array(0.0))


LINE = Formula(lambda t, a, b: a + b * t)
RISE = Formula(lambda t, a, b: a * (1 - jnp.exp(-b * t)))
TIMES = np.linspace(0.05, 2, 40)
NOISE = np.random.default_rng(1).normal(size=TIMES.size)
RANGES = {"a": (0.1, 20), "b": (0.01, 50)}


def rise(a, b, times=TIMES):
    return a * (1 - np.exp(-b * times))
