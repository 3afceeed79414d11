"""`bt-jax simulate`."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import (
    CaseFile,
    Force,
    Picture,
    Refine,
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
_AGES = 1e7  # times the curve's span: long enough to fill a strong sorbent
_FAR = 0.1  # of the steady outlet


def simulate(
    case: CaseFile,
    out: Annotated[Path | None, typer.Option(help="Write the curve (.csv or .nc).")] = None,
    settings: Settings = None,
    figure: Picture = None,
    front: Annotated[Path | None, picture_option("the front as it moves through")] = None,
    vtk: Annotated[Path | None, typer.Option(help="Write fields for ParaView (.pvd).")] = None,
    refine: Refine = 1,
    force: Force = False,
) -> Report:
    """Simulate one breakthrough curve at the case's [parameters]."""
    import numpy as np

    from bt_jax.core.solution import distance
    from bt_jax.medium.resolution import extrapolated_changes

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
            with display.doing("Simulating on finer grids"):
                finer = np.array([each.model(values, times) for each in study.finer(refine)])
        with display.doing("Preparing the model"):
            model = study.model
        with display.doing("Simulating"):
            solution = model.solve(values, times)
        curve, balance = np.asarray(solution.curve), solution.mass_balance_error
        parameters = study.parameters | values
        basis = "its tolerance" if "steps" in solution.counts else "estimated"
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
                "Parameters": describe(parameters, units=bool(study.tables.medium)),
                "Curve": f"{len(times)} times up to {times[-1]:g} s; "
                f"highest {curve.max():.4g}, last {curve[-1]:.4g}",
                "Solver's error": f"{float(solution.error):.1e} ({basis}, relative)",
            },
        )
        if balance is not None:
            report.lines["Mass balance"] = f"{float(balance):.1e} of the inflow"
        if study.tables.medium:
            _add_physics(report, study, values, solution)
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
            changes = extrapolated_changes(curve, finer, refine)
            error = float(distance(curve, curve + np.linalg.norm(changes, axis=0)))
            report.data |= {"refined_curve": finer[0], "grid_error": error}
            report.lines["Grid's error"] = f"up to about {error:.1e} (relative)"
    return report


def _add_physics(
    report: Report, study: "Case", values: dict[str, float], solution: "Solution"
) -> None:
    """A scan's dimensionless numbers, the steady outlet, and whether its cells suit the front."""
    import numpy as np

    model: Any = study.model
    numbers = {name: float(x) for name, x in model.numbers(values).items()}
    report.data["numbers"] = numbers
    report.lines["Numbers"] = describe(numbers)
    if (steady := _steady(model, values, study.times, np.asarray(solution.curve))) is not None:
        report.data["steady"] = steady
        report.lines["Curve"] += f", on its way to {steady:.4g}"
    front = model.unresolved_front(values, solution)
    report.data["unresolved_front"] = front
    if front:
        remedy = "Set `refine` in [medium], and see what changes with --refine 2."
        report.lines["Unresolved front"] = f"{front} {remedy}"


def _steady(model: Any, values: dict[str, float], times: Any, curve: Any) -> float | None:
    """The outlet under the last feed, if the curve ends far from it. A solve may not reach it."""
    import numpy as np

    earlier = curve[np.searchsorted(times, times[-1] / 2, side="right") - 1]
    changing = times[0] > times[-1] / 2 or abs(curve[-1] - earlier) >= _FAR * curve[-1]
    if not (changing and np.asarray(model.feed.values)[-1]):
        return None
    # As many times, so that no other program is compiled.
    late = np.full_like(times, _AGES * max(times[-1], np.asarray(model.feed.knots)[-1]))
    steady = float(model.solve(values, late, throw=False).curve.max())
    return steady if abs(steady - curve[-1]) > _FAR * steady else None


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
