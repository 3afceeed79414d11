"""Measured curves and free parameters, as residuals over the unit cube."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bt_jax.core.errors import InputError, unknown
from bt_jax.core.model import Model, require_x64
from bt_jax.core.parameters import Parameters, Ranges

CORRECTIONS = {"baseline": 0.0, "gain": 1.0, "time_offset": 0.0}
"""What an instrument adds, with the neutral values: baseline + gain · curve(t − time_offset)."""


class Measurement(eqx.Module):
    """One measured curve, with the model of the experiment that gave it.

    Args:
        model: The model, with this experiment's geometry and feed.
        times: Seconds since the feed started. Earlier points show the baseline.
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
        self.times, self.values = np.asarray(times, float), np.asarray(values, float)
        self.fixed = {key: np.asarray(x, float) for key, x in (fixed or {}).items()}
        self.noise = None if noise is None else np.asarray(noise, float)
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

    def predict(self, parameters: Parameters) -> Array:
        """What the instrument would read, for the model's parameters and any corrections."""
        physical: dict[str, Any] = {**CORRECTIONS, **parameters, **self.fixed}
        baseline, gain, offset = (physical.pop(name) for name in CORRECTIONS)
        elapsed = self.times - offset
        return baseline + gain * self.model(physical, elapsed * (elapsed > 0))

    def scaled(self, curve: Any) -> Any:
        """A curve on the scale on which its noise is additive."""
        return jnp.arcsinh(curve / self.floor) if self.weighting == "log" else curve

    def weigh(self, curve: Any) -> Any:
        """A curve in units in which every point has the same noise."""
        return self.scaled(curve) / (1.0 if self.noise is None else self.noise)


class Problem(eqx.Module):
    """Curves that share parameters. A point is one coordinate from 0 to 1 for each free one.

    A coordinate is logarithmic where its range is positive. Corrections are not shared: with
    several curves they are named `baseline[1]`, `baseline[2]` and so on.
    """

    measurements: tuple[Measurement, ...]
    low: np.ndarray
    high: np.ndarray
    names: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, measurements: Sequence[Measurement], ranges: Ranges) -> Self:
        """The problem of fitting the parameters in `ranges`, after checking that it is one."""
        require_x64()
        if not ranges or not measurements:
            raise InputError("A fit needs a measured curve, and a range for each free parameter.")
        free: dict[str, tuple[float, float]] = {}
        for name, ends in ranges.items():
            if np.shape(ends) != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
                raise InputError(f"The range of {name} must be [low, high], not {ends}.")
            users = [i for i, m in enumerate(measurements) if name not in m.fixed]
            if not users:
                raise InputError(f"{name} has a range but is fixed for every curve. Drop one.")
            own = name in CORRECTIONS and len(measurements) > 1
            free |= {f"{name}[{i + 1}]": ends for i in users} if own else {name: ends}
        low, high = np.array(list(free.values()), dtype=float).T
        problem = cls(tuple(measurements), low, high, tuple(free))
        if problem.spare_points < 1:
            raise InputError(f"Fitting {len(free)} parameters needs more points than that.")
        kinds = {m.weighting if m.noise is None else "known" for m in measurements}
        if len(kinds) > 1:
            raise InputError(
                "One noise level is estimated for all curves, so they need the same weighting. "
                "Otherwise give `noise` for every curve."
            )
        problem._check_ranges()
        return problem

    @property
    def spare_points(self) -> int:
        """The degrees of freedom."""
        return sum(m.times.size for m in self.measurements) - len(self.names)

    @property
    def noise_known(self) -> bool:
        return self.measurements[0].noise is not None

    def through_surrogates(self) -> Self:
        """This problem with each model replaced by its surrogate, where it has one."""
        swapped = []
        for m in self.measurements:
            if m.surrogate is not None:
                if hasattr(m.surrogate, "require_case"):
                    own = {k: x for k, x in m.fixed.items() if k in m.model.parameters}
                    run = eqx.tree_at(lambda x: x.parameters, m.model, m.model.parameters | own)
                    m.surrogate.require_case(run)
                # What the surrogate can vary and the fit does not stays at the model's value.
                held = {k: x for k, x in m.model.parameters.items() if k in m.surrogate.limits}
                fixed = {k: x for k, x in held.items() if k not in self.names} | m.fixed
                m = eqx.tree_at(lambda x: (x.model, x.fixed), m, (m.surrogate, fixed))
            swapped.append(m)
        problem = dataclasses.replace(self, measurements=tuple(swapped))
        problem._check_ranges()
        return problem

    def values_at(self, point: Any) -> Any:
        """The parameters' values at a point, or at rows of points; traced or not."""
        xp = jnp if isinstance(point, jax.Array) else np
        positive = self.low > 0
        ratio = xp.where(positive, self.high, 1.0) / xp.where(positive, self.low, 1.0)
        values = xp.where(
            positive, self.low * ratio**point, self.low + (self.high - self.low) * point
        )
        # Rounding must neither carry a value out of its range nor cost it its derivative.
        nudge = xp.where(point >= 1, self.high, xp.minimum(values, self.high)) - values
        return values + (jax.lax.stop_gradient(nudge) if xp is jnp else nudge)

    def slopes_at(self, point: np.ndarray) -> np.ndarray:
        """The derivative of each value by its coordinate."""
        return np.array(
            [
                value * np.log(high / low) if low > 0 else high - low
                for value, low, high in zip(self.values_at(point), self.low, self.high, strict=True)
            ]
        )

    def start(self, stated: Parameters) -> np.ndarray:
        """The point at the stated values; else at the model's own if in range; else the middle."""
        plain = [name.partition("[")[0] for name in self.names]
        if strange := [name for name in stated if name not in plain]:
            raise unknown("free parameter", strange[0], plain)
        defaults: dict[str, Any] = {**CORRECTIONS, **self.measurements[0].model.parameters}
        point = []
        for name, low, high in zip(plain, self.low, self.high, strict=True):
            value = float(stated.get(name, defaults.get(name, np.nan)))
            if low <= value <= high:
                a, b, x = np.log([low, high, value]) if low > 0 else (low, high, value)
                point.append((x - a) / (b - a))
            elif name in stated:
                raise InputError(f"The start {name} = {value:g} is outside [{low:g}, {high:g}].")
            else:
                point.append(0.5)
        return np.array(point)

    def parameters_of(self, index: int, values: Any) -> dict[str, Any]:
        """Those of the free parameters' `values` that apply to one curve, by their plain names."""
        named = zip(self.names, values, strict=True)
        plain = {name.removesuffix(f"[{index + 1}]"): value for name, value in named}
        return {name: value for name, value in plain.items() if "[" not in name}

    def residuals(self, point: Array | np.ndarray) -> tuple[Array, list[Array]]:
        """The weighted differences of model from measurement, and the curves."""
        values = self.values_at(point)
        curves = [m.predict(self.parameters_of(i, values)) for i, m in enumerate(self.measurements)]
        pairs = zip(self.measurements, curves, strict=True)
        return jnp.concatenate([m.weigh(c) - m.weigh(m.values) for m, c in pairs]), curves

    def _check_ranges(self) -> None:
        """Raise the model's own error if it refuses either end of the ranges, or the times."""
        for i, m in enumerate(self.measurements):
            for ends in (self.low, self.high):
                given = {**self.parameters_of(i, ends), **m.fixed}
                physical = {name: x for name, x in given.items() if name not in CORRECTIONS}
                m.model.admit(physical, np.maximum(m.times - given.get("time_offset", 0), 0))
