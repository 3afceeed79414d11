"""The table of a case file that describes the flow."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, model_validator

from bt_jax.case.table import Table, in_unit

_ENDING = "_permeability"

Permeability = Annotated[NonNegativeFloat, in_unit("m²")]


class FlowTable(Table):
    """The flow through the medium.

    Attributes:
        velocity: The superficial velocity. A curve needs it, and permeability does not.
        viscosity: The fluid's, in Pa s. With the velocity it gives pressures.
        sides: Symmetry planes, or no-slip walls.
        washcoat_permeability: In m²; `NAME_permeability` for another material. A material without
            one carries no flow.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Permeability] = Field(init=False)

    velocity: Annotated[PositiveFloat, in_unit("m/s")] | None = None
    viscosity: Annotated[PositiveFloat, in_unit("Pa s")] | None = None
    sides: Literal["symmetric", "wall"] = "symmetric"
    washcoat_permeability: Permeability | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        """The materials' names are checked against the medium."""
        fixed = table
        if isinstance(table, dict):
            fixed = {key: value for key, value in table.items() if not key.endswith(_ENDING)}
        super()._known_keys(fixed)  # type: ignore[operator]
        return table

    @property
    def permeabilities(self) -> dict[str, float]:
        """Those stated, by material."""
        stated = self.model_dump(exclude_none=True)
        return {key.removesuffix(_ENDING): k for key, k in stated.items() if key.endswith(_ENDING)}
