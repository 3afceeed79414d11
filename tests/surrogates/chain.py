"""Closed forms with several outputs: A → B → C in a stirred tank, in time and when steady."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bt_jax import Limits, Model, Solution

RANGES = {"k1": (0.5, 3.0), "k2": (4.0, 40.0)}
TIMES = np.linspace(0.05, 2, 40)
TRACE = 1e-6  # of the A that reacts, this share becomes B


class Chain(Model):
    """A is fed at 2 mol/m³, `none` is never made, and `loaded` washes out from 5 mol/m³."""

    parameters: dict = eqx.field(default_factory=lambda: {"k1": np.array(1.0), "k2": np.array(9.0)})

    @property
    def limits(self):
        return {"k1": Limits(), "k2": Limits()}

    @property
    def identity(self):
        return {"model": "chain"}

    @property
    def outputs(self):
        return ("A", "B", "C", "none", "loaded")

    def scales(self, parameters):
        return jnp.array([2, 2 * TRACE, 2 * TRACE, 2, 5])

    def evaluate(self, parameters, times):
        k1, k2 = parameters["k1"], parameters["k2"]
        first, second, flushed = (-jnp.expm1(-(1 + k) * times) / (1 + k) for k in (k1, k2, 0))
        b = k1 / (k2 - k1) * (first - second)
        columns = [2 * first, 2 * TRACE * b, 2 * TRACE * (flushed - first - b), 0 * b]
        curve = jnp.stack([*columns, 5 * jnp.exp(-times)], axis=-1)
        return Solution(curve, jnp.asarray(0), jnp.zeros(()))


class LightOff(Model):
    """The steady outlet of a plug flow against its temperature; `k` is its Da at 550 K."""

    parameters: dict = eqx.field(default_factory=lambda: {"k": np.array(1.0), "E": np.array(1e5)})

    @property
    def limits(self):
        return {"k": Limits(), "E": Limits()}

    @property
    def identity(self):
        return {}

    @property
    def abscissa(self):
        return "temperature"

    def evaluate(self, parameters, times):
        rate = parameters["k"] * jnp.exp(-parameters["E"] / 8.314 * (1 / times - 1 / 550))
        return Solution(jnp.exp(-rate), jnp.asarray(0), jnp.zeros(()))
