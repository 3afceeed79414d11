"""`bt-jax simulate`."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import (
    CaseFile,
    Force,
    Picture,
    Settings,
    describe,
    open_case,
    parse_settings,
    picture_option,
)
from bt_jax.cli.outputs import claim
from bt_jax.cli.progress import Display
from bt_jax.core.errors import InputError

if TYPE_CHECKING:
    from bt_jax.case import Case
    from bt_jax.core.solution import Solution

_FRAMES = 6


def simulate(
    case: CaseFile,
    out: Annotated[Path | None, typer.Option(help="Write the curve (.csv or .nc).")] = None,
    settings: Settings = None,
    figure: Picture = None,
    front: Annotated[Path | None, picture_option("the front as it moves through")] = None,
    vtk: Annotated[Path | None, typer.Option(help="Write fields for ParaView (.pvd).")] = None,
    refine: Annotated[
        int, typer.Option(min=1, help="Repeat with voxels this much finer: the grid's error.")
    ] = 1,
    force: Force = False,
) -> Report:
    """Simulate one breakthrough curve at the case's [parameters]."""
    import numpy as np

    from bt_jax.core.solution import distance

    claim(out, force, ".nc" if out and out.suffix.lower() == ".nc" else ".csv")
    if vtk := vtk and vtk.with_suffix(".pvd"):
        from bt_jax.io.vtk import frame_path

        for path in (vtk, *(frame_path(vtk, index) for index in range(_FRAMES))):
            claim(path, force)
    study, values = open_case(case), parse_settings(settings)
    if missing := [name for name in study.unstated if name not in values]:
        raise InputError(f"Give {' and '.join(missing)} a value in [parameters], or with --set.")
    if front or vtk or refine > 1:
        study.need(study.tables.medium, "a [medium] table, as a column has no voxels")
    times = study.times
    with Display() as display:
        if refine > 1:  # first, as it may be too large
            with display.doing("Simulating on the finer grid"):
                finer = np.asarray(replace(study, refinement=refine).model(values, times))
        with display.doing("Preparing the model"):
            model = study.model
        with display.doing("Simulating"):
            solution = model.solve(values, times)
        curve, balance = np.asarray(solution.curve), solution.mass_balance_error
        parameters = study.parameters | values
        report = Report(
            {
                "times": times,
                "curve": curve,
                "mass_balance_error": balance,
                "error": solution.error,
                "counts": solution.counts,
                "parameters": parameters,
            },
            {
                "Parameters": describe(parameters),
                "Curve": f"{len(times)} times up to {times[-1]:g} s; "
                f"highest {curve.max():.4g}, last {curve[-1]:.4g}",
                "Solver's error": f"{float(solution.error):.1e} (estimated, relative)",
            },
        )
        if balance is not None:
            report.lines["Mass balance"] = f"{float(balance):.1e} of the inflow"
        if out:
            _store(study, values, solution, out)
            report.wrote(out)
        if figure:
            from bt_jax.plot.curves import plot_curve

            report.draw(figure, lambda: plot_curve(times, curve, describe(parameters)))
        if front or vtk:
            with display.doing("Simulating the fields"):
                _show_fields(report, study, values, curve, front, vtk)
        if refine > 1:
            # Richardson's estimate at first order, which is the cautious one.
            change = float(distance(finer, curve))
            error = change * refine / (refine - 1)
            report.data |= {"refined_curve": finer, "grid_error": error}
            report.lines["Grid's error"] = f"about {error:.1e} (relative; moved by {change:.1e})"
    return report


def _store(study: "Case", values: dict[str, float], solution: "Solution", path: Path) -> None:
    from bt_jax.io.results import Curves, save_curves, save_table

    if path.suffix.lower() != ".nc":
        save_table(study.times, solution.curve, path)
        return
    planned = Curves.planned(study.model, {}, study.times, fixed=values, case=study.text)
    planned.curves[:], planned.errors[:], planned.status[:] = solution.curve, solution.error, 0
    save_curves(planned, path)


def _show_fields(
    report: Report,
    study: "Case",
    values: dict[str, float],
    curve: Any,
    front: Path | None,
    vtk: Path | None,
) -> None:
    """Draw or export the fields, at times that end when the curve has all but settled."""
    import numpy as np

    from bt_jax.io.vtk import save_series
    from bt_jax.plot.slices import plot_front

    travel = np.cumsum(np.abs(np.diff(curve, prepend=curve[0])))
    end = study.times[np.searchsorted(travel, 0.95 * travel[-1])] or study.times[-1]
    times = (end * np.geomspace(0.02, 1, _FRAMES)).tolist()
    model: Any = study.model
    fields = cache(lambda: np.asarray(model.fields(values, times)))  # it may fail, like a drawing
    if vtk:
        save_series(study.medium, times, fields(), vtk)
        report.wrote(vtk)
    if front:
        report.draw(front, lambda: plot_front(study.medium, times, fields()))
