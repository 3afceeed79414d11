"""Arguments and options that several commands take."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bt_jax.cli.outputs import require_writable
from bt_jax.core.errors import InputError
from bt_jax.core.units import RATIO, converted_by_name, is_number, is_quantity, unit_of

if TYPE_CHECKING:
    from bt_jax.case import Case

CaseFile = Annotated[Path, typer.Argument(metavar="CASE", help="The case file (TOML).")]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier result.")]
Refine = Annotated[
    int, typer.Option(min=1, help="Repeat with voxels this much finer: the grid's error.")
]
Against = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Take the steady outlet across this range, in place of time."
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="A parameter's value, with or without a unit. May be repeated.",
    ),
]


def _picture(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise typer.BadParameter("A picture's name must end in .png, .pdf or .svg.")
    if path:
        require_writable(path)
    return path


def picture_option(what: str) -> Any:
    """An option that names a picture to draw."""
    return typer.Option(metavar="PICTURE", callback=_picture, help=f"Draw {what} (png, pdf, svg).")


Picture = Annotated[Path | None, picture_option("the result")]


def open_case(path: Path, against: str | None = None) -> "Case":
    """The case, with its flow kept between commands."""
    from bt_jax.case import load_case
    from bt_jax.io.cache import cache_folder

    return replace(load_case(path, cache=cache_folder("flows")), against=against)


def split_settings(settings: list[str] | None) -> dict[str, float | str]:
    """The values that --set gives: numbers, or texts that state a unit."""
    values: dict[str, float | str] = {}
    for setting in settings or []:
        name, _, text = map(str.strip, setting.partition("="))
        if not (is_number(text) or is_quantity(text)):
            raise InputError(
                f"--set takes NAME=NUMBER, such as Da=0.3 or temperature=250degC, not {setting!r}."
            )
        values[name] = float(text) if is_number(text) else text
    return values


def parse_settings(settings: list[str] | None) -> dict[str, float]:
    """The same in SI units, for a command without a case."""
    stated = split_settings(settings)
    return {n: converted_by_name(n, x) if isinstance(x, str) else x for n, x in stated.items()}


def describe(values: Mapping[str, Any], units: Mapping[str, str] | bool = False) -> str:
    """Parameters as one line, with a case's `units`; if that is True, with those of their names."""
    if isinstance(units, bool):
        # Only a case knows whether CO_diffusivity is a material's.
        sure = (n for n in values if unit_of(n) != RATIO or n == "washcoat_diffusivity")
        units = {name: unit_of(name) for name in sure if units}
    return ", ".join(
        f"{name} = {float(value):.4g} {units.get(name, '')}".strip()
        for name, value in values.items()
    )
