"""A model that costs nothing, in a module that other processes can import."""

import jax.numpy as jnp
import numpy as np

from bt_jax import Model, Solution, Status
from bt_jax.core.parameters import Limits

TIMES = np.linspace(0, 1, 5)
RANGES = {"rate": (1.0, 3.0)}


class Tank(Model):
    """A stirred tank, whose solve fails for rates above `breaks`."""

    parameters: dict

    @property
    def limits(self):
        return {"rate": Limits(), "breaks": Limits()}

    @property
    def identity(self):
        return {"medium": "tank"}

    def evaluate(self, parameters, times):
        status = jnp.where(parameters["rate"] > parameters["breaks"], Status.NOT_CONVERGED, 0)
        return Solution(1 - jnp.exp(-parameters["rate"] * times), status, jnp.zeros(()))


def tank(breaks=9.0, rate=1.0):
    return Tank({"rate": jnp.asarray(rate), "breaks": jnp.asarray(breaks)})


def exact(points):
    return 1 - np.exp(-np.outer(points["rate"], TIMES))


class Reduced(Tank):
    """A stand-in that errs by a thousandth of the rate, and says so."""

    def evaluate(self, parameters, times):
        true, error = super().evaluate(parameters, times), 1e-3 * parameters["rate"]
        return Solution((1 + error) * true.curve, true.status, error)
