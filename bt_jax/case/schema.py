"""The tables of a case file."""

from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

from bt_jax.case.medium import MediumTable
from bt_jax.case.table import Table
from bt_jax.errors import InputError
from bt_jax.transport.feed import Feed


class FlowTable(Table):
    """[flow]. Permeability needs no velocity."""

    velocity: PositiveFloat | None = None
    sides: Literal["symmetric", "wall"] = "symmetric"


class TransportTable(Table):
    """[transport]: the options of `PoreModel`."""

    reaction: Literal["linear", "inhibited"]
    inlet: Literal["flux", "fixed"] = "flux"
    outlet: Literal["flux", "area"] = "flux"
    tolerance: float | None = Field(default=None, gt=0, lt=1)


class FeedTable(Table):
    """[feed]. An empty table is a step."""

    pulse: PositiveFloat | None = None
    washout: bool = False
    table: str | None = None

    @validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.pulse, self.washout, self.table))) > 1:
            raise InputError("Give only one of `pulse`, `washout` and `table`.")
        return self

    def build(self, folder: Path) -> Feed:
        """The feed, with a table's path taken from `folder`."""
        if self.table:
            from bt_jax.io.tables import read_curve

            return Feed.table(*read_curve(folder / self.table))
        if self.pulse:
            return Feed.pulse(self.pulse)
        return Feed.washout() if self.washout else Feed.step()


class TimesTable(Table):
    """[times], in seconds."""

    start: NonNegativeFloat = 0.0
    stop: PositiveFloat = 0.0
    count: PositiveInt = 0
    spacing: Literal["linear", "log"] = "linear"
    values: list[NonNegativeFloat] = []

    @validator(mode="after")
    def _rising(self) -> Self:
        if len(self.stated("start", "stop", "count")) != (0 if self.values else 3):
            raise InputError("Give either `start`, `stop` and `count`, or a list of `values`.")
        if self.spacing == "log" and not self.start:
            raise InputError('spacing = "log" needs a `start` above 0.')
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
    flow: FlowTable = Field(default_factory=FlowTable)
    transport: TransportTable | None = None
    feed: FeedTable = Field(default_factory=FeedTable)
    parameters: dict[str, float] = {}
    ranges: dict[str, Annotated[list[float], AfterValidator(_range)]] = {}
    times: TimesTable | None = None
