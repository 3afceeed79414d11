"""Named parameters, and the values that each may take."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

Parameters = Mapping[str, Any]
"""Values by name: numbers, arrays or tracers."""

Ranges = Mapping[str, tuple[float, float]]
"""The lowest and highest value of each parameter that varies."""


class Limits(eqx.Module):
    """The values that one parameter may take: finite ones, with the ends unless `open_low`."""

    low: float = eqx.field(static=True, default=0.0)
    high: float = eqx.field(static=True, default=np.inf)
    open_low: bool = eqx.field(static=True, default=False)

    def admit(self, value: Any) -> Any:
        """Whether all of `value`, traced or not, lies within the limits."""
        above = value > self.low if self.open_low else value >= self.low
        return (above & (value <= self.high) & (abs(value) < np.inf)).all()

    def __str__(self) -> str:
        opening = "(" if self.open_low else "["
        return f"{opening}{self.low:.12g}, {self.high:.12g}{']' if self.high < np.inf else ')'}"
