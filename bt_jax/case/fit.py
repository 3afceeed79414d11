"""The tables of a case file that describe measured curves and their fit."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from bt_jax.case.curves import FeedTable
from bt_jax.case.reading import ReaderKeys
from bt_jax.case.table import Length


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
    length: Length | None = None
    feed: FeedTable | None = None
    parameters: dict[str, float] = Field(default_factory=dict)
    surrogate: str | None = None
