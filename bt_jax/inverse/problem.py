"""Measured curves and free parameters, as residuals over the unit cube."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bt_jax.core.errors import InputError, unknown
from bt_jax.core.model import Model
from bt_jax.core.parameters import Parameters, Ranges, require_x64
from bt_jax.inverse.measurement import CORRECTIONS, Measurement


class Problem(eqx.Module):
    """Curves that share parameters. A point is one coordinate from 0 to 1 for each free one.

    A coordinate is logarithmic in its value plus its `knee`, which is 0 for a positive range. An
    infinite knee makes it linear. A range from zero may have one between: it is then linear below
    the knee and logarithmic above. Corrections are not shared: with several curves they are named
    `baseline[1]`, `baseline[2]` and so on.
    """

    measurements: tuple[Measurement, ...]
    low: np.ndarray
    high: np.ndarray
    knee: np.ndarray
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
        problem = cls(tuple(measurements), low, high, np.where(low > 0, 0.0, np.inf), tuple(free))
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

    @property
    def rows(self) -> list[slice]:
        """Where each curve lies among the residuals."""
        ends = np.cumsum([0, *(m.times.size for m in self.measurements)]).tolist()
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def with_models(self, models: Sequence[Model]) -> Self:
        """This problem with another model for each curve."""
        return eqx.tree_at(lambda p: [m.model for m in p.measurements], self, list(models))

    def with_knee(self, knee: np.ndarray) -> Self:
        """This problem in other coordinates."""
        return dataclasses.replace(self, knee=knee)

    def through_surrogates(self) -> Self:
        """This problem with each model replaced by its surrogate, where it has one."""
        swapped = []
        for m in self.measurements:
            if m.surrogate is not None:
                own = {k: x for k, x in m.fixed.items() if k in m.model.parameters}
                run = eqx.tree_at(lambda x: x.parameters, m.model, m.model.parameters | own)
                m.surrogate.require_case(run, checked=True)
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
        bent, knee, ratio = self._logarithms(xp)
        values = xp.where(
            bent, (self.low + knee) * ratio**point - knee, self.low + (self.high - self.low) * point
        )
        # Rounding must neither carry a value out of its range nor cost it its derivative.
        nudge = xp.where(point >= 1, self.high, xp.clip(values, self.low, self.high)) - values
        return values + (jax.lax.stop_gradient(nudge) if xp is jnp else nudge)

    def point_at(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values_at`."""
        bent, knee, ratio = self._logarithms(np)
        with np.errstate(all="ignore"):  # in the branch that is not taken
            logarithmic = np.log((values + knee) / (self.low + knee)) / np.log(ratio)
        return np.where(bent, logarithmic, (values - self.low) / (self.high - self.low)).clip(0, 1)

    def slopes_at(self, point: np.ndarray) -> np.ndarray:
        """The derivative of each value by its coordinate."""
        bent, knee, ratio = self._logarithms(np)
        return np.where(bent, (self.values_at(point) + knee) * np.log(ratio), self.high - self.low)

    def log_prior(self, point: Array) -> Array:
        """Of a density that is uniform in each value, or in its logarithm for a positive range."""
        _, _, ratio = self._logarithms(jnp)
        return jnp.where(self.low > 0, 0.0, jnp.log(ratio)) @ point

    def _logarithms(self, xp: Any) -> tuple[Any, Any, Any]:
        """Which coordinates are logarithmic, their knees, and the factor that each spans."""
        bent = xp.isfinite(self.knee)
        knee = xp.where(bent, self.knee, 0.0)
        low, high = (xp.where(bent, end + knee, 1.0) for end in (self.low, self.high))
        return bent, knee, high / low

    def start(self, stated: Parameters) -> np.ndarray:
        """The point at the stated values; else at the model's own if in range; else the middle."""
        plain = [name.partition("[")[0] for name in self.names]
        if strange := [name for name in stated if name not in plain]:
            raise unknown("free parameter", strange[0], plain)
        defaults: dict[str, Any] = {**CORRECTIONS, **self.measurements[0].model.parameters}
        values = np.array([float(stated.get(name, defaults.get(name, np.nan))) for name in plain])
        inside = (self.low <= values) & (values <= self.high)
        for i in np.flatnonzero(~inside):
            if plain[i] in stated:
                raise InputError(
                    f"The start {plain[i]} = {values[i]:g} is outside "
                    f"[{self.low[i]:g}, {self.high[i]:g}]."
                )
        return np.where(inside, self.point_at(values), 0.5)

    def parameters_of(self, index: int, values: Any) -> dict[str, Any]:
        """Those of the free parameters' `values` that apply to one curve, by their plain names."""
        named = zip(self.names, values, strict=True)
        plain = {name.removesuffix(f"[{index + 1}]"): value for name, value in named}
        return {name: value for name, value in plain.items() if "[" not in name}

    def experiments(self, point: Any) -> list[tuple[Measurement, dict[str, Any]]]:
        """Each measurement, with the free parameters that apply to it at a point."""
        values = self.values_at(point)
        return [(m, self.parameters_of(i, values)) for i, m in enumerate(self.measurements)]

    def residuals(self, point: Array | np.ndarray) -> tuple[Array, list[Array]]:
        """The weighted differences of model from measurement, and the curves."""
        curves = [m.predict(given) for m, given in self.experiments(point)]
        pairs = zip(self.measurements, curves, strict=True)
        return jnp.concatenate([m.weigh(c) - m.weigh(m.values) for m, c in pairs]), curves

    def _check_ranges(self) -> None:
        """Raise the model's own error if it refuses either end of the ranges, or the times."""
        for i, m in enumerate(self.measurements):
            for ends in (self.low, self.high):
                given = self.parameters_of(i, ends)
                m.model.admit(m.physical(given), m.elapsed(given))
