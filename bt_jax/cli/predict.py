"""`bt-jax predict`."""

from pathlib import Path
from typing import Annotated

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import Settings, parse_settings


def predict(
    model: Annotated[Path, typer.Argument(help="A surrogate from `train`.")],
    settings: Settings = None,
) -> Report:
    """Give a surrogate's curve."""
    from bt_jax.io.surrogates import load

    surrogate = load(model)
    times = surrogate.times
    curve = surrogate(parse_settings(settings), times)
    return Report(
        {"times": times, "curve": curve},
        {"Curve": f"{len(times)} times, ending at {float(curve[-1]):.4g}"},
    )
