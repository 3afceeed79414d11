"""Arguments and options that several commands take."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bt_jax.cli.outputs import require_writable
from bt_jax.core.errors import InputError
from bt_jax.core.units import unit_of

if TYPE_CHECKING:
    from bt_jax.case import Case

CaseFile = Annotated[Path, typer.Argument(metavar="CASE", help="The case file (TOML).")]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier result.")]
Refine = Annotated[
    int, typer.Option(min=1, help="Repeat with voxels this much finer: the grid's error.")
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A parameter's value. May be repeated."),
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


def open_case(path: Path) -> "Case":
    """The case, with its flow kept between commands."""
    from bt_jax.case import load_case
    from bt_jax.io.cache import cache_folder

    return load_case(path, cache=cache_folder("flows"))


def parse_settings(settings: list[str] | None) -> dict[str, float]:
    """The values that --set gives."""
    values = {}
    for setting in settings or []:
        name, _, number = setting.partition("=")
        try:
            values[name.strip()] = float(number)
        except ValueError:
            raise InputError(f"--set takes NAME=NUMBER, such as Da=0.3, not {setting!r}.") from None
    return values


def describe(values: Mapping[str, Any], units: bool = False) -> str:
    """Parameters as one line; with `units`, those of the pore model."""
    return ", ".join(
        f"{name} = {float(value):.4g} {unit_of(name) * units}".strip()
        for name, value in values.items()
    )
