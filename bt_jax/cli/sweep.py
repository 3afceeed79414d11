"""`bt-jax sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import CaseFile, Force, Picture, Seed, claim, open_case
from bt_jax.cli.progress import Display
from bt_jax.errors import SolveError


def sweep(
    case: CaseFile,
    samples: Annotated[int, typer.Option(min=1, help="The number of curves.")],
    out: Annotated[Path, typer.Option(help="The NetCDF file to write (.nc).")],
    seed: Seed = 0,
    figure: Picture = None,
    force: Force = False,
) -> Report:
    """Simulate many curves over the case's [ranges].

    After an interruption, the same command goes on where it stopped.
    """
    from bt_jax import sweeps

    claim(out, force=True)  # the sweep itself tells its own earlier file from another's
    study = open_case(case)
    ranges, times = study.ranges, study.times
    with Display() as display:
        with display.doing("Preparing the model"):
            model = study.model
        result = sweeps.sweep(
            model,
            ranges,
            times,
            samples,
            seed=seed,
            path=out,
            overwrite=force,
            case=study.text,
            progress=display,
        )
    failed, error = int((result.status != 0).sum()), result.reduced_error
    if failed == samples:
        raise SolveError("No point converged. `bt-jax simulate` on this case will say why.")
    report = Report(
        {"samples": samples, "failed": failed, "ranges": ranges, "reduced_error": error},
        {
            "Curves": f"{samples - failed}, of {len(times)} times each",
            "Ranges": ", ".join(f"{name} {a:g} to {b:g}" for name, (a, b) in ranges.items()),
        },
    )
    if error is not None:
        report.lines["Reduced model"] = f"within {error:.1e} of full solves at unseen points"
    if failed:
        report.lines["Failed"] = f"{failed}: NaN in `curve`, with the cause in `status`"
    report.wrote(out)
    if figure:
        from bt_jax.plot.curves import plot_sweep
        from bt_jax.plot.figures import save

        save(plot_sweep(result), figure)
        report.wrote(figure)
    return report
