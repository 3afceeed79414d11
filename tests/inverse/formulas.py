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


TRACE = 1e-6
CHAIN_TRUTH = {"k1": 2.0, "k2": 1e-6}
CHAIN_RANGES = {"k1": (0.1, 50), "k2": (1e-15, 1e-3)}


class Chain(Model):
    """A → B → C in a tank that is flushed once a second, after a step of A. C is a trace."""

    parameters: dict = eqx.field(default_factory=lambda: {"feed": np.array(40.0)})
    limits = property(lambda self: dict.fromkeys(("k1", "k2", "feed"), Limits()))
    identity = property(lambda self: {})
    outputs = property(lambda self: ("A", "B", "C"))

    def scales(self, parameters):
        return parameters["feed"] * np.array([1, 1, TRACE])

    def evaluate(self, parameters, times):
        return Solution(chain(times, **parameters, xp=jnp), jnp.array(0), jnp.array(0.0))


def chain(times, k1, k2, feed=40.0, xp=np):
    """All three together follow the tank's own rise. C is linear in k2, which is far below 1."""

    def filled(rate):
        return -xp.expm1(-rate * times) / rate

    a, b = filled(1 + k1), filled(1) - filled(1 + k1)
    c = k2 * (filled(1) - times * xp.exp(-times) - b / k1)
    return feed * xp.stack([a, b, c], axis=-1)


class LightOff(Model):
    """The steady conversion of a stirred tank against `x`, with ln k = a + b x."""

    parameters: dict = eqx.field(default_factory=dict)
    limits = Formula.limits
    identity = property(lambda self: {})
    window = property(lambda self: Limits(low=-np.inf))
    abscissa = property(lambda self: "x")

    def evaluate(self, parameters, times):
        conversion = 1 / (1 + jnp.exp(-parameters["a"] - parameters["b"] * times))
        return Solution(conversion, jnp.array(0), jnp.array(0.0))
