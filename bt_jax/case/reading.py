"""The keys of a case file that say how to read a measured table."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from bt_jax.case.table import Table
from bt_jax.io.tables import MeasuredCurve, read_curve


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
