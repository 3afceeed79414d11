"""`bt-jax train`."""

from pathlib import Path
from typing import Annotated

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import CaseFile, Force, Seed, claim, open_case
from bt_jax.cli.progress import Display


def train(
    case: CaseFile,
    out: Annotated[Path, typer.Option(help="The surrogate's file (.npz).")],
    method: Annotated[str, typer.Option(help="gp, mlp, cross or auto.")] = "auto",
    budget: Annotated[int | None, typer.Option(help="The most training curves.")] = None,
    seed: Seed = 0,
    force: Force = False,
) -> Report:
    """Train a surrogate over the case's [ranges], and score it on other curves."""
    from bt_jax import surrogates
    from bt_jax.io.surrogates import save

    claim(out, force)
    study = open_case(case)
    ranges, times = study.ranges, study.times
    with Display() as display:
        with display.doing("Preparing the model"):
            model = study.model
        found = surrogates.train(model, ranges, times, method, budget, seed=seed, progress=display)
    save(found, out)
    report = Report(
        {"training_curves": found.training_curves, "e_l2": found.e_l2, "e_max": found.e_max},
        {
            "Method": f"{found.method}, on {found.training_curves} curves",
            "Errors": f"e_l2 {found.e_l2:.1e}, e_max {found.e_max:.1e} on other curves",
        },
    )
    report.wrote(out)
    return report
