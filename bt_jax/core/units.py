"""The units of the pore model's parameters, and values that state their own."""

import functools
import re
from typing import Any

from bt_jax.core.errors import InputError

RATIO = "× the pores'"

_UNITS = {  # by the end of a name, the longer ones first
    "velocity": "m/s",
    "_diffusivity": RATIO,
    "diffusivity": "m²/s",
    "surface_rate_constant": "m/s",
    "rate_constant": "1/s",
}
# Powers have one digit, so that a unit cannot ask for endless arithmetic.
_UNIT = re.compile(r"1?(?:[ */]*[^\W\d]+(?:(?:\^|\*\*)-?\d)?){1,6}", re.UNICODE)
_LONGEST_UNIT = 24


def unit_of(name: str) -> str:
    """The unit of a plain number for this parameter; empty if it has none."""
    return next((unit for ending, unit in _UNITS.items() if name.endswith(ending)), "")


def converted(name: str, text: str, unit: str) -> float:
    """A number with its unit, such as "0.2 cm^2/s", in `unit`."""
    import pint

    number, _, own = text.strip().partition(" ")
    try:
        if len(own) > _LONGEST_UNIT or not _UNIT.fullmatch(own):
            raise ValueError
        return float(_registry().Quantity(float(number), own).m_as(unit))
    except (ValueError, TypeError, pint.PintError):
        wanted = f'a number, or one with a unit, such as "1.5 {unit}"' if unit else "a plain number"
        raise InputError(f"{name} must be {wanted}, not {text!r}.") from None


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
