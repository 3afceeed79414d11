"""The tables of a case file."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

from bt_jax.case.curves import ColumnTable, FeedTable
from bt_jax.case.fit import FitTable, MeasurementTable
from bt_jax.case.flow import FlowTable
from bt_jax.case.media import MediaTable
from bt_jax.case.medium import MediumTable
from bt_jax.case.table import Table
from bt_jax.core import sizes
from bt_jax.core.errors import InputError, unknown
from bt_jax.core.units import RATIO, converted, unit_of
from bt_jax.inverse import CORRECTIONS
from bt_jax.transport.column import LIMITS as COLUMN_LIMITS
from bt_jax.transport.solute import limits


class TransportTable(Table):
    """The equation that gives the curve, and how closely it is solved.

    Attributes:
        reaction: The rate: c, or c / (1 + inhibition · c)².
        inlet: The flow times the feed enters, or the inlet face is held at the feed.
        outlet: The last slice is weighted by its outflow, or by its area.
        walls: With their true area and the layer behind them, or as cubes with one value each.
        tolerance: The curve's relative error: 1e-6 for the linear rate and 1e-4 otherwise.
    """

    reaction: Literal["linear", "inhibited"]
    inlet: Literal["flux", "fixed"] = "flux"
    outlet: Literal["flux", "area"] = "flux"
    walls: Literal["smooth", "voxels"] = "smooth"
    tolerance: float | None = Field(default=None, gt=0, lt=1)


class TimesTable(Table):
    """The output times: either `start`, `stop` and `count`, or `values`. `fit` needs none.

    Attributes:
        start: The first time.
        stop: The last.
        count: How many there are.
        spacing: Even steps in time, or in its logarithm.
        values: A rising list.
    """

    start: NonNegativeFloat = 0.0
    stop: PositiveFloat = 0.0
    count: PositiveInt = 0
    spacing: Literal["linear", "log"] = "linear"
    values: list[NonNegativeFloat] = Field(default_factory=list)

    @validator(mode="after")
    def _rising(self) -> Self:
        if len(self.stated("start", "stop", "count")) != (0 if self.values else 3):
            raise InputError("Give either `start`, `stop` and `count`, or a list of `values`.")
        if self.spacing == "log" and not self.start:
            raise InputError('spacing = "log" needs a `start` above 0.')
        sizes.TIMES.require(self.count or len(self.values))
        if (np.diff(self.build()) <= 0).any():
            raise InputError("The times must rise.")
        return self

    def build(self) -> np.ndarray:
        """The times."""
        if self.values:
            return np.array(self.values)
        space = np.geomspace if self.spacing == "log" else np.linspace
        return space(self.start, self.stop, self.count)


def _range(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"A range is [low, high] with low below high, not {ends}.")
    return ends


class CaseFile(Table):
    """A whole case. Each command asks only for the tables that it needs."""

    medium: MediumTable | None = None
    media: MediaTable | None = None
    flow: FlowTable = Field(default_factory=FlowTable)
    transport: TransportTable | None = None
    column: ColumnTable | None = None
    feed: FeedTable = Field(default_factory=FeedTable)
    parameters: dict[str, float] = Field(default_factory=dict)
    ranges: dict[str, Annotated[list[float], AfterValidator(_range)]] = Field(default_factory=dict)
    times: TimesTable | None = None
    fit: FitTable = Field(default_factory=FitTable)
    measurements: list[MeasurementTable] = Field(default_factory=list)

    @validator(mode="before")
    @classmethod
    def _in_si(cls, case: Any) -> Any:
        """Convert the [parameters] of a scan that state a unit."""
        stated = case.get("parameters") if isinstance(case, dict) and "medium" in case else None
        if not isinstance(stated, dict):
            return case
        values = dict(stated)
        for name in sorted(stated, key=lambda name: unit_of(name) == RATIO):
            if not isinstance(stated[name], str):
                continue
            if unit_of(name) != RATIO:
                values[name] = converted(name, stated[name], unit_of(name))
                continue
            pores = values.get("diffusivity")
            if (
                not isinstance(pores, int | float)
                or pores <= 0
                or "diffusivity" in case.get("ranges", ())
            ):
                raise InputError(
                    f"{name} is kept as a ratio to the pores' diffusivity. To give it with a unit, "
                    "state `diffusivity` in [parameters], without a range."
                )
            values[name] = converted(name, stated[name], unit_of("diffusivity")) / pores
        return case | {"parameters": values}

    @validator(mode="after")
    def _one_model(self) -> Self:
        if self.column and (others := self.stated("medium", "media", "flow", "transport")):
            raise InputError(f"[column] takes the place of [{others[0]}]. Keep one of them.")
        if self.media:
            self.media.require_match(self.medium)
        in_pores = limits(list(self.medium.materials) if self.medium else ())
        known = [*(COLUMN_LIMITS["two-region"] if self.column else in_pores), *CORRECTIONS]
        for name in self.parameters | self.ranges:
            if name not in known:
                raise unknown("parameter", name, known)
        return self

    def without_buffers(self) -> Self:
        """The same case on the sample alone."""
        medium = self.medium and self.medium.model_copy(update={"buffers": [0, 0]})
        return self.model_copy(update={"medium": medium})
