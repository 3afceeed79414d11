"""The table of a case file that describes the flow."""

from typing import Annotated, Literal

from pydantic import PositiveFloat

from bt_jax.case.table import Table, in_unit


class FlowTable(Table):
    """The flow through the medium.

    Attributes:
        velocity: The superficial velocity. A curve needs it, and permeability does not.
        sides: Symmetry planes, or no-slip walls.
    """

    velocity: Annotated[PositiveFloat, in_unit("m/s")] | None = None
    sides: Literal["symmetric", "wall"] = "symmetric"
