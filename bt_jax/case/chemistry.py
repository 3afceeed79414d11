"""The tables of a case file that describe species, reactions and isotherms."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, ValidationInfo, field_validator

from bt_jax.case.curves import FeedTable
from bt_jax.case.table import Table, number_or_formula
from bt_jax.chemistry.description import Species
from bt_jax.chemistry.mechanism import SURFACE
from bt_jax.core.units import CONCENTRATION


class Entry(NamedTuple):
    """A number or a formula, with the words for it and the unit that it must have, if known."""

    what: str
    value: float | str
    unit: str | None


def amount_in(place: str | None) -> str:
    """The unit of what a place holds."""
    return "mol/m²" if place == SURFACE else CONCENTRATION


def _in(unit: str) -> BeforeValidator:
    return BeforeValidator(lambda given: number_or_formula(given, unit))


class SpeciesTable(Table):
    """One species. Each value may be a formula of the parameters.

    Attributes:
        feed: The height of its feed, in mol/m³; 0 unless given.
        shape: A table like `[feed]`, such as `{pulse = 30}`, in place of that one.
        diffusivity: In the pores, in m²/s. A scan needs it, and a column takes none.
        fixed_in: For an immobile species, the material or "inert surface" that holds it.
        initial: Its amount at time 0, in mol/m³, or mol/m² on a surface; 0 unless given.
    """

    feed: Annotated[float | str, _in(CONCENTRATION)] = 0.0
    shape: FeedTable | None = None
    diffusivity: Annotated[float | str | None, _in("m²/s")] = None
    fixed_in: str | None = None
    initial: float | str = 0.0

    @field_validator("initial", mode="before")
    @classmethod
    def _amount(cls, given: Any, known: ValidationInfo) -> Any:
        return number_or_formula(given, amount_in(known.data.get("fixed_in")))

    def entries(self, name: str) -> Iterator[Entry]:
        """Its values."""
        yield Entry(f"the feed of {name}", self.feed, CONCENTRATION)
        yield Entry(f"the initial amount of {name}", self.initial, amount_in(self.fixed_in))
        if self.diffusivity is not None:
            yield Entry(f"the diffusivity of {name}", self.diffusivity, "m²/s")

    def build(self, folder: Path | None) -> Species:
        """The species. Its shape may be in a file, so without a `folder` that is left out."""
        shape = self.shape.build(folder) if self.shape and folder else None
        return Species(**self.model_dump(exclude={"shape"}), shape=shape)


class ReactionTable(Table):
    """One reaction between the `[species]`. Where its rate is negative, it runs backward.

    Attributes:
        equation: Such as `"CO + 0.5 O2 -> CO2"`. One side may be empty.
        where: A material, "pore" or "inert surface"; "washcoat" unless given. A column takes none.
        rate: A formula of species and parameters, in mol/m³/s, or mol/m²/s on a surface.
    """

    equation: str
    where: str | None = None
    rate: float | str

    @field_validator("rate", mode="before")
    @classmethod
    def _rate(cls, given: Any, known: ValidationInfo) -> Any:
        return number_or_formula(given, f"{amount_in(known.data.get('where'))}/s")

    def entries(self) -> Iterator[Entry]:
        """Its values."""
        yield Entry(f"the rate of {self.equation}", self.rate, f"{amount_in(self.where)}/s")


class IsothermTable(Table):
    """How much of a mobile species is stored. Several for one species add up.

    Attributes:
        species: Its name.
        where: As for a reaction.
        loading: A formula of species and parameters, in mol/m³, or mol/m² on a surface.
        exchange: In 1/s, how fast the stored amount nears the loading. Without it, at once.
    """

    species: str
    where: str | None = None
    loading: str
    exchange: Annotated[float | str | None, _in("1/s")] = None

    def entries(self) -> Iterator[Entry]:
        """Its values."""
        yield Entry(f"the loading of {self.species}", self.loading, amount_in(self.where))
        if self.exchange is not None:
            yield Entry(f"the exchange of {self.species}", self.exchange, "1/s")
