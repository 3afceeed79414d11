"""One-dimensional column models, for curves measured without a scan."""

from collections.abc import Callable, Mapping
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from bt_jax.core.errors import InputError, unknown
from bt_jax.core.feed import Feed
from bt_jax.core.model import Model
from bt_jax.core.parameters import Limits, Parameters
from bt_jax.core.solution import Solution, Status

_POSITIVE = Limits(open_low=True)
_EQUILIBRIUM = {
    "velocity": _POSITIVE,
    "dispersion": _POSITIVE,
    "retardation": _POSITIVE,
    "decay": Limits(),
}
LIMITS = {
    "equilibrium": _EQUILIBRIUM,
    "two-region": _EQUILIBRIUM | {"beta": Limits(high=1.0, open_low=True), "omega": Limits()},
}
_TERMS = 256  # resolves fronts up to a Péclet number of about 30,000
_DAMPING = 23.0  # aliasing is exp(-23); rounding errors grow by exp(23 / 2)


class ColumnModel(Model):
    """A semi-infinite column with a flux inlet, read at `length`, in any consistent units.

        β R ∂c/∂t = D ∂²c/∂x² − v ∂c/∂x − ω (v/L)(c − s) − μ c
        (1 − β) R ∂s/∂t = ω (v/L)(c − s)

    The parameters are `velocity` v, `dispersion` D, `retardation` R (1 if left out) and `decay` μ
    (0 if left out). The two-region model adds `beta` and `omega`; the equilibrium one has β = 1.
    `concentration` is "resident" for c, or "flux" for c − (D/v) ∂c/∂x.
    """

    length: Array
    parameters: dict[str, Array]
    feed: Feed
    model: str = eqx.field(static=True)
    concentration: str = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)

    def __init__(
        self,
        length: float,
        parameters: Parameters | None = None,
        *,
        model: Literal["equilibrium", "two-region"] = "equilibrium",
        concentration: Literal["flux", "resident"] = "flux",
        feed: Feed | None = None,
        tolerance: float = 1e-6,
    ) -> None:
        if model not in LIMITS:
            raise unknown("column model", model, LIMITS)
        if concentration not in ("flux", "resident"):
            raise unknown("concentration", concentration, ("flux", "resident"))
        if not 0 < length < np.inf:
            raise InputError(f"A column needs a positive length, not {length}.")
        self.feed = feed or Feed.step()
        self.length = jnp.asarray(length, dtype=float)
        self.model, self.concentration, self.tolerance = model, concentration, tolerance
        stated = {"retardation": 1.0, "decay": 0.0, **(parameters or {})}
        if strange := [name for name in stated if name not in self.limits]:
            raise unknown(f"parameter of the {model} model", strange[0], self.limits)
        self.parameters = {name: jnp.asarray(x, dtype=float) for name, x in stated.items()}

    @property
    def limits(self) -> Mapping[str, Limits]:
        return LIMITS[self.model]

    @property
    def identity(self) -> Mapping[str, str]:
        return {
            "model": f"{self.model} column",
            "length": f"{self.length:.12g}",
            "concentration": self.concentration,
            "feed": self.feed.identity,
        }

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        def add_knot(total: Array, knot: tuple[Array, ...]) -> tuple[Array, None]:
            start, jump, bend = knot

            def transform(s: Array) -> Array:
                return self._transfer(parameters, s) * (jump + bend / s) / s

            return total + _invert(transform, times - start), None

        feed = self.feed
        steady = self._transfer(parameters, jnp.zeros(()), steady=True)
        before = jnp.full((times.size, 2), feed.initial * steady)
        both, _ = jax.lax.scan(add_knot, before, (feed.knots, feed.jumps, feed.bends))
        curve, cruder = both.T
        floor = 1e-3  # of the feed; rounding in the series is absolute
        error = jnp.sqrt(
            jnp.mean((curve - cruder) ** 2) / jnp.maximum(jnp.mean(curve**2), floor**2)
        )
        status = jnp.where(error <= self.tolerance, Status.OK, Status.NOT_CONVERGED)
        return Solution(curve, status, jax.lax.stop_gradient(error))

    def _transfer(self, parameters: dict[str, Array], s: Array, steady: bool = False) -> Array:
        """The Laplace transform of the curve over that of the feed."""
        v, retardation = parameters["velocity"], parameters["retardation"]
        beta = parameters.get("beta", 1.0)
        uptake = beta * retardation * s + parameters["decay"]
        if self.model == "two-region" and not steady:
            exchange, storage = parameters["omega"] * v / self.length, (1 - beta) * retardation * s
            in_series = exchange + storage
            uptake += exchange * storage / jnp.where(in_series == 0, 1.0, in_series)
        speed = (v + jnp.sqrt(v**2 + 4 * parameters["dispersion"] * uptake)) / 2
        flux = jnp.exp(-uptake * self.length / speed)
        return flux if self.concentration == "flux" else flux * v / speed


def _invert(transform: Callable[[Array], Array], times: Array) -> Array:
    """The inverse Laplace transform at `times` (0 up to time 0), beside a cruder value.

    The trapezoidal rule on a vertical line gives an alternating series, which is summed by Euler's
    averaging. Unlike contours that bend left, the line never meets the growth of a sharp front.
    """
    k = np.arange(_TERMS)
    tapers = [
        scipy.special.bdtrc(np.clip(k - n // 2 - 1, -1, n // 2), n // 2, 0.5)
        for n in (_TERMS, _TERMS - 24)
    ]
    weights = np.exp(_DAMPING / 2) * np.where(k, (-1.0) ** k, 0.5) * np.array(tapers)
    started = times[:, None] > 0
    t = jnp.where(started, times[:, None], 1.0)
    return jnp.where(
        started, transform(jnp.asarray(_DAMPING / 2 + 1j * np.pi * k) / t).real @ weights.T / t, 0
    )
