"""The tables of a case file that describe a column and a feed."""

import logging
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator as validator

from bt_jax.case.reading import ReaderKeys
from bt_jax.case.table import Duration, Length, Table
from bt_jax.core.errors import InputError
from bt_jax.core.feed import Feed


class ColumnTable(Table):
    """A column without a scan, in place of `[medium]`, `[flow]` and `[transport]`.

    Attributes:
        length: Where the curve is read.
        model: One region, or a mobile and an immobile one.
        concentration: That of the effluent, or that at a probe.
    """

    length: Length
    model: Literal["equilibrium", "two-region"]
    concentration: Literal["flux", "resident"] = "flux"


class FeedTable(ReaderKeys):
    """One of these feeds, or without any a step from 0 to 1 at time 0.

    Attributes:
        pulse: The feed is 1 for this many seconds, whatever unit a measured file has.
        washout: The feed is 0, into a sample that was steady under 1.
        table: A file of times and concentrations.
    """

    pulse: Duration | None = None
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
