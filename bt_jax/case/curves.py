"""The tables of a case file that describe a column, a feed and measured curves."""

import logging
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

from bt_jax.case.table import Table
from bt_jax.core.errors import InputError
from bt_jax.core.feed import Feed
from bt_jax.io.tables import MeasuredCurve, read_curve


class ColumnTable(Table):
    """A column without a scan, in place of `[medium]`, `[flow]` and `[transport]`.

    Attributes:
        length: Where the curve is read.
        model: One region, or a mobile and an immobile one.
        concentration: That of the effluent, or that at a probe.
    """

    length: PositiveFloat
    model: Literal["equilibrium", "two-region"]
    concentration: Literal["flux", "resident"] = "flux"


class ReaderKeys(Table):
    """How to read a measured file: the options of `read_curve`."""

    time_column: str | int | None = None
    concentration_column: str | int | None = None
    time_unit: str | None = None
    time_zero: float | str | None = None
    time_format: str | None = None
    feed_concentration: PositiveFloat | None = None
    pore_volume: PositiveFloat | None = None
    lines: Annotated[list[PositiveInt], Field(min_length=2, max_length=2)] | None = None
    sheet: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def read(self, path: Path, pore_volume: float | None = None) -> MeasuredCurve:
        """The curve in a file. `pore_volume` holds unless the table states its own."""
        options = self.model_dump(include=set(ReaderKeys.model_fields), exclude_none=True)
        options.setdefault("pore_volume", pore_volume)
        return read_curve(path, **options)


class FeedTable(ReaderKeys):
    """One of these feeds, or without any a step from 0 to 1 at time 0.

    Attributes:
        pulse: The feed is 1 for this many seconds, whatever unit a measured file has.
        washout: The feed is 0, into a sample that was steady under 1.
        table: A file of times and concentrations.
    """

    pulse: PositiveFloat | None = None
    washout: bool = False
    table: str | None = None

    @validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.pulse, self.washout, self.table))) > 1:
            raise InputError("Give only one of `pulse`, `washout` and `table`.")
        if not self.table and (idle := self.stated(*ReaderKeys.model_fields)):
            raise InputError(f"`{idle[0]}` applies only to a `table`. A pulse is in seconds.")
        return self

    def build(self, folder: Path) -> Feed:
        """The feed, with a table's path taken from `folder`."""
        if self.table:
            inlet = self.read(folder / self.table)
            for note in inlet.notes[1:]:  # the first only names the columns
                logging.getLogger("bt_jax").warning("%s: %s", self.table, note)
            return Feed.table(inlet.times, inlet.values)
        if self.pulse:
            return Feed.pulse(self.pulse)
        return Feed.washout() if self.washout else Feed.step()


class CurveKeys(ReaderKeys):
    """How to read a measured curve and how to weigh it.

    Attributes:
        noise: The standard deviation as a share of the feed; relative under log weighting.
        weighting: Of plain differences, unless "log" asks for relative ones.
        floor: Below this, 1e-4 unless given, log weighting turns linear.
    """

    noise: PositiveFloat | None = None
    weighting: Literal["linear", "log"] | None = None
    floor: PositiveFloat | None = None


class FitTable(CurveKeys):
    """The search, and what holds for every measured curve that does not say otherwise.

    Attributes:
        starts: How many starts to try. Without it, more are tried while the fit is poor.
        grid_error: Whether intervals include the error of a scan's grid.
    """

    starts: PositiveInt | None = None
    grid_error: bool = True


class MeasurementTable(CurveKeys):
    """One curve of a joint fit, and what differs for it from the rest of the case.

    Attributes:
        file: The measured curve.
        length: A column's length.
        feed: A table like `[feed]`, such as `{pulse = 30}`.
        parameters: Those known for this run, such as `{velocity = 0.02}`.
        surrogate: The file of a surrogate for this run.
    """

    file: str
    length: PositiveFloat | None = None
    feed: FeedTable | None = None
    parameters: dict[str, float] = Field(default_factory=dict)
    surrogate: str | None = None
