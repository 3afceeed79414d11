"""A measured curve: its readings, its instrument and how its points are weighed."""

from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bt_jax.core.errors import InputError, unknown
from bt_jax.core.model import Model
from bt_jax.core.parameters import Parameters, numbers

CORRECTIONS = {"baseline": 0.0, "gain": 1.0, "time_offset": 0.0}
"""What an instrument adds, with the neutral values: baseline + gain · curve(t − time_offset)."""


class Measurement(eqx.Module):
    """One measured curve, with the model of the experiment that gave it.

    Args:
        model: The model, with this experiment's geometry and feed.
        times: Seconds since the feed started, or timedeltas. Earlier points show the baseline.
        values: Concentrations over the feed's.
        fixed: Parameters or corrections that are known for this curve, such as its velocity.
        noise: The standard deviation, one or one a point; relative under log weighting. Without
            it, the noise is estimated from the residuals.
        weighting: "log" weighs relative differences, so that a tail counts as much as a peak.
        floor: The concentration below which log weighting turns linear, so that values at or
            below zero can stay. Set it near the detection limit.
        surrogate: A fast stand-in for `model` to search with.
        name: A label for messages and figures.
    """

    model: Model
    times: np.ndarray
    values: np.ndarray
    fixed: dict[str, np.ndarray]
    noise: np.ndarray | None
    surrogate: Model | None
    weighting: str = eqx.field(static=True)
    floor: float = eqx.field(static=True)
    name: str = eqx.field(static=True)

    def __init__(
        self,
        model: Model,
        times: ArrayLike,
        values: ArrayLike,
        *,
        fixed: Parameters | None = None,
        noise: ArrayLike | None = None,
        weighting: Literal["linear", "log"] = "linear",
        floor: float = 1e-4,
        surrogate: Model | None = None,
        name: str = "measured",
    ) -> None:
        self.model, self.surrogate, self.name = model, surrogate, name
        self.times = numbers("times", times, durations=True)
        self.values = numbers("values", values)
        self.fixed = {
            key: numbers(key, x, durations=key == "time_offset") for key, x in (fixed or {}).items()
        }
        self.noise = None if noise is None else numbers("noise", noise)
        self.weighting, self.floor = weighting, floor

    def __check_init__(self) -> None:
        if self.times.ndim != 1 or self.times.shape != self.values.shape or not self.times.size:
            raise InputError(
                f"A curve needs one value for each time, but the times have shape "
                f"{self.times.shape} and the values {self.values.shape}."
            )
        if not np.isfinite([self.times, self.values]).all():
            raise InputError("A measured time or value is NaN or infinite. Leave those points out.")
        if self.noise is not None and not (
            self.noise.shape in ((), self.times.shape)
            and ((self.noise > 0) & np.isfinite(self.noise)).all()
        ):
            raise InputError("`noise` must be one positive number, or one for each time.")
        if self.weighting not in ("linear", "log"):
            raise unknown("weighting", self.weighting, ("linear", "log"))
        if not self.floor > 0:
            raise InputError(f"`floor` must be positive, not {self.floor}.")

    def physical(self, parameters: Parameters) -> dict[str, Any]:
        """The model's parameters in this experiment: `parameters` without the corrections."""
        given = {**parameters, **self.fixed}
        return {name: x for name, x in given.items() if name not in CORRECTIONS}

    def correction(self, name: str, parameters: Parameters) -> Any:
        """The value of one of the `CORRECTIONS` in this experiment."""
        return {**CORRECTIONS, **parameters, **self.fixed}[name]

    def elapsed(self, parameters: Parameters) -> Any:
        """The model's time at each reading."""
        elapsed = self.times - self.correction("time_offset", parameters)
        return elapsed * (elapsed > 0)

    def predict(self, parameters: Parameters) -> Array:
        """What the instrument would read, for the model's parameters and any corrections."""
        curve = self.model(self.physical(parameters), self.elapsed(parameters))
        return self.correction("baseline", parameters) + self.correction("gain", parameters) * curve

    def scaled(self, curve: Any) -> Any:
        """A curve on the scale on which its noise is additive."""
        return jnp.arcsinh(curve / self.floor) if self.weighting == "log" else curve

    def weigh(self, curve: Any) -> Any:
        """A curve in units in which every point has the same noise."""
        return self.scaled(curve) / (1.0 if self.noise is None else self.noise)

    def weights(self, curve: np.ndarray) -> np.ndarray:
        """What `weigh` makes of a small change at each point of `curve`."""
        return np.asarray(jax.jvp(self.weigh, (curve,), (np.ones_like(curve),))[1])
