"""A cheap model with a known solution: the finite column with decay and a fixed inlet."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bt_jax.core.model import Model
from bt_jax.core.parameters import Limits
from bt_jax.core.solution import Solution, Status

RANGES = {"Da": (0.01, 1.1), "Pe": (0.01, 1.1)}
TIMES = np.linspace(0.005, 1.0, 200)


class FiniteColumn(Model):
    """Inverts the Laplace transform on Talbot's contour, which is good to 1e-12 for Pe up to 10."""

    parameters: dict = eqx.field(
        default_factory=lambda: {"Da": jnp.array(0.5), "Pe": jnp.array(0.5), "R": jnp.array(1.0)}
    )
    inlet: str = eqx.field(static=True, default="fixed")

    @property
    def limits(self):
        return {"Da": Limits(), "Pe": Limits(open_low=True), "R": Limits(open_low=True)}

    @property
    def identity(self):
        return {"inlet": self.inlet}

    def evaluate(self, parameters, times):
        da, pe, n = parameters["Da"], parameters["Pe"], 28
        angle = (np.arange(n // 2) + 0.5) * 2 * np.pi / n
        z = n * (0.5017 * angle / np.tan(0.6407 * angle) - 0.6122 + 0.2645j * angle)
        dz = 0.5017 * (1 / np.tan(0.6407 * angle) - 0.6407 * angle / np.sin(0.6407 * angle) ** 2)
        s = z / jnp.where(times > 0, times, 1.0)[:, None]
        q = jnp.sqrt(pe**2 + 4 * (pe * parameters["R"] * s + da))
        transfer = 2 * q * jnp.exp((pe - q) / 2) / (q + pe + (q - pe) * jnp.exp(-q))
        curve = 2 * (transfer @ (np.exp(z) / z * (dz + 0.2645j))).imag * (times > 0)
        return Solution(curve, jnp.asarray(Status.OK), jnp.zeros(()))


def uniform_points(ranges, count=100, seed=99):
    rng = np.random.default_rng(seed)
    return {name: rng.uniform(*ends, count) for name, ends in ranges.items()}
