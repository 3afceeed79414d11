"""`bt-jax fit`."""

from pathlib import Path
from typing import Annotated

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import CaseFile, open_case
from bt_jax.cli.progress import Display

_FIELDS = ("value", "standard_error", "interval", "identifiable")


def fit(
    case: CaseFile,
    measured: Annotated[Path, typer.Argument(help="The measured curve.")],
    surrogate: Annotated[Path | None, typer.Option(help="Fit through this surrogate.")] = None,
) -> Report:
    """Identify the parameters in the case's [ranges] from a measured curve."""
    from bt_jax import inverse
    from bt_jax.io.surrogates import load
    from bt_jax.io.tables import read_curve

    study, (times, values) = open_case(case), read_curve(measured)
    quick = load(surrogate) if surrogate else None
    with Display() as display:
        with display.doing("Preparing the model"):
            model = study.model
        found = inverse.fit(model, times, values, study.ranges, surrogate=quick, progress=display)
    estimates = found.parameters.items()
    return Report(
        {"parameters": {name: {f: getattr(e, f) for f in _FIELDS} for name, e in estimates}},
        {name: str(estimate) for name, estimate in estimates},
    )
