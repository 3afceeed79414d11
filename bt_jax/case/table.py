"""Reading TOML tables into checked objects, with errors that name the key."""

import logging
import sys
import tomllib
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bt_jax.core.errors import InputError, unknown
from bt_jax.core.units import converted, is_quantity


def in_unit(unit: str) -> BeforeValidator:
    """Lets a number in `unit` be a text with a unit of its own."""
    return BeforeValidator(lambda x: converted("It", x, unit) if isinstance(x, str) else x)


def number_or_formula(given: Any, unit: str | None = None) -> float | str:
    """A number in `unit`, or else the text of a formula."""
    if isinstance(given, str) and not is_quantity(given):
        return given
    number = converted("It", given, unit) if isinstance(given, str) else given
    if type(number) not in (int, float) or not abs(number) <= sys.float_info.max:
        raise InputError(f"This takes a finite number or a formula, not {given!r}.")
    return float(number)


def tell_notes(file: str, notes: Sequence[str]) -> None:
    """Log what the reader of a file noted. Its first note only names the columns."""
    for note in notes[1:]:
        logging.getLogger("bt_jax").warning("%s: %s", file, note)


Length = Annotated[float, Field(gt=0), in_unit("m")]
Duration = Annotated[float, Field(gt=0), in_unit("s")]
Time = Annotated[float, Field(ge=0), in_unit("s")]


class Table(BaseModel):
    """A TOML table whose keys are the fields. Nothing is coerced, and no other key passes."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise InputError(f"This must be a table with keys, not {table!r}.")
        for key in table:
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return table

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        """Check a whole TOML document, and report all of its faults at once."""
        try:
            return cls.checked(tomllib.loads(text), source)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{source} is not valid TOML: {error}.") from None

    @classmethod
    def checked(cls, keys: dict[str, Any], source: str) -> Self:
        """The table with these keys, or an error that lists the faults in `source`."""
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            faults = "\n".join(map(_describe, error.errors()))
            raise InputError(f"In {source}:\n{faults}") from None

    def stated(self, *keys: str) -> list[str]:
        """Those of `keys` that the table sets."""
        return [key for key in keys if key in self.model_fields_set]


def _describe(fault: Any) -> str:
    if fault["type"] == "missing":
        message = "This key is missing, and it has no default."
    elif fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    else:
        message = f"{fault['msg']}, but it is {fault['input']!r}."
    key = ".".join(map(str, fault["loc"]))
    return f"  {key}: {message}" if key else f"  {message}"
