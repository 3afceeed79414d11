"""Values that state their unit, and the units of plain numbers. pint is imported on first need."""

import functools
import re
from typing import Any

from bt_jax.core.errors import InputError

RATIO = "× the pores'"

_UNITS = {  # by the end of a name, the longer ones first
    "velocity": "m/s",
    "_diffusivity": RATIO,
    "diffusivity": "m²/s",
    "dispersion": "m²/s",
    "surface_rate_constant": "m/s",
    "rate_constant": "1/s",
    "decay": "1/s",
    "_permeability": "m²",
    "viscosity": "Pa s",
    "temperature": "K",
}
_QUANTITY = re.compile(
    r"\s*([-+]?(?>\d+\.?\d*|\.\d+)(?>[eE][-+]?\d+)?+)\s*((?:1/|[^\W\d]|[°%(]).*)"
)
# Numbers are only small powers of a name or a bracket, so a unit cannot ask for endless arithmetic.
_POWER = re.compile(r"(?<=[^\W\d]|\))(?:\^|\*\*)?(-?\d(?:\.\d{1,3})?)(?![\d.^]|\*\*)")
_REST = re.compile(r"(?:1 ?/)?(?:[^\W\d]|[°%/()·⁻ ]|\*(?!\*))+")
_LONGEST_UNIT = 48


def unit_of(name: str) -> str:
    """The unit of a plain number for this parameter; empty if it has none."""
    return next((unit for ending, unit in _UNITS.items() if name.endswith(ending)), "")


def is_quantity(text: str) -> bool:
    """Whether `text` is a number and then a word, which no formula is."""
    return bool(_QUANTITY.fullmatch(text))


def parse_unit(text: str) -> Any:
    """pint's unit for "m^2/s", "m²/s" or "m2 s-1"; None if `text` is none."""
    if len(text) > _LONGEST_UNIT or not _REST.fullmatch(_POWER.sub("", text)):
        return None
    try:
        return registry().Unit(_POWER.sub(r"**\1", text))
    except Exception:  # its parser raises whatever Python's tokenizer and arithmetic do
        return None


def quantity(name: str, text: str) -> Any:
    """pint's quantity for a number with its unit."""
    if not (found := _QUANTITY.fullmatch(text)):
        raise InputError(f'{name} must be a number, or one with a unit such as "2 um": {text!r}.')
    if (unit := parse_unit(found[2].strip())) is None:
        raise InputError(f"{name} = {text!r} has an unknown unit, {found[2].strip()!r}.")
    return registry().Quantity(float(found[1]), unit)


def converted(name: str, text: str, unit: str | None = None) -> float:
    """A number with its unit, such as "0.2 cm^2/s", in `unit`; without one, in SI base units."""
    import pint

    given = quantity(name, text)
    try:
        return float(given.to_base_units().m if unit is None else given.m_as(unit))
    except (pint.PintError, OverflowError):
        wanted = f"a unit such as {unit}" if unit else "no unit"
        raise InputError(f"{name} = {text!r} has the wrong unit: it takes {wanted}.") from None


@functools.cache
def registry() -> Any:
    """The one registry of units."""
    import pint

    return pint.UnitRegistry()
