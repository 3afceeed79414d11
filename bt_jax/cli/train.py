"""`bt-jax train`."""

import dataclasses
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import CaseFile, Force, Picture, Seed, open_case
from bt_jax.cli.outputs import claim
from bt_jax.cli.progress import Display

if TYPE_CHECKING:
    from bt_jax.core.model import Model
    from bt_jax.surrogates import Surrogate
    from bt_jax.surrogates.solves import Solves


def _choice(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


def train(
    case: CaseFile,
    out: Annotated[Path, typer.Option(help="The surrogate's file (.npz).")],
    method: Annotated[str, typer.Option(help="gp, mlp, cross, or auto for the best.")] = "auto",
    budget: Annotated[int | None, typer.Option(min=1, help="The most training curves.")] = None,
    tolerance: Annotated[float | None, _choice("Add curves until e_l2 is this small.")] = None,
    solver_tolerance: Annotated[
        float | None, _choice("Tighten the solver to this, not to a tenth of the error in reach.")
    ] = None,
    data: Annotated[Path | None, _choice("Take the curves of this sweep (.nc).")] = None,
    kernel: Annotated[str | None, _choice("For gp: rbf, matern or rational_quadratic.")] = None,
    activation: Annotated[str | None, _choice("For mlp: tanh, relu, leaky_relu or elu.")] = None,
    interpolation: Annotated[str | None, _choice("For cross: polynomial or linear.")] = None,
    seed: Seed = 0,
    figure: Picture = None,
    force: Force = False,
) -> Report:
    """Train a surrogate over the case's [ranges], and score it on other curves.

    After an interruption, the same command goes on from the curves that it had solved.
    """
    from bt_jax import surrogates, sweeps
    from bt_jax.core import sizes
    from bt_jax.io.surrogates import save

    claim(out, force, ".npz")
    sizes.SAMPLES.require(budget or 0)  # before the flow is solved
    study = open_case(case)
    stated = {"kernel": kernel, "activation": activation, "interpolation": interpolation}
    options: dict[str, Any] = {name: value for name, value in stated.items() if value}
    kept = sweeps.resumable(out, overwrite=force)
    with kept as solves, Display() as display, warnings.catch_warnings():
        warnings.simplefilter("ignore", surrogates.ToleranceWarning)  # the report says it
        with display.doing("Preparing the model"):
            model = study.model
        if data is None:
            found = surrogates.train(
                model,
                study.ranges,
                study.times,
                method,
                budget,
                tolerance,
                seed,
                display,
                solver_tolerance,
                solves,
                **options,
            )
        else:
            with display.doing("Training"):
                found = _from_file(data, model, method, budget, seed, solves, options)
        defaults = {name: x for name, x in found.parameters.items() if name not in study.unstated}
        found = dataclasses.replace(found, parameters=defaults)
        save(found, out, overwrite=force, case=study.text)
    report = _report(found, tolerance)
    report.wrote(out)
    if figure:
        from bt_jax.plot.training import plot_training

        report.draw(figure, lambda: plot_training(found))
    return report


def _from_file(
    path: Path,
    model: "Model",
    method: str,
    budget: int | None,
    seed: int,
    solves: "Solves",
    options: dict[str, Any],
) -> "Surrogate":
    from bt_jax.io.results import load_curves
    from bt_jax.surrogates import Source, train_on_curves
    from bt_jax.surrogates.training import score_on_full_solves

    sweep = load_curves(path, model.identity.get("medium")).solved()
    tolerance = sweep.tolerance or 0.0
    found = train_on_curves(
        {name: values[:budget] for name, values in sweep.points.items()},
        sweep.times,
        sweep.curves[:budget],
        method,
        ranges=sweep.ranges,
        parameters=sweep.parameters,
        identity=sweep.identity,
        source=Source(tolerance, tolerance),
        seed=seed,
        **options,
    )
    found.require_case(model)
    if sweep.reduced_error is None:
        return found
    return score_on_full_solves(found, model, seed, solves)


def _report(found: "Surrogate", tolerance: float | None) -> Report:
    from bt_jax.surrogates.training import shortfall

    held_out = found.held_out
    count, floor = len(held_out.true), float(found.source.error)
    solver_tolerance = float(found.source.tolerance) or None
    between = None if held_out.between is None else max(float(held_out.between), floor)
    report = Report(
        {
            "method": found.method,
            "training_curves": found.training_curves,
            "held_out_curves": count,
            "e_l2": found.e_l2,
            "e_max": found.e_max,
            "slip_error": found.slip_error,
            "conversion_error": found.conversion_error,
            "e_l2_between_times": between,
            "e_l2_against_solver": float(held_out.e_l2),
            "solver_error": floor,
            "solver_tolerance": solver_tolerance,
            "ranges": found.ranges,
        },
        {
            "Method": f"{found.method}, on {found.training_curves} curves",
            "Errors": f"e_l2 {found.e_l2:.1e}, e_max {found.e_max:.1e} on {count} other curves",
        },
    )
    if found.identity.get("feed") == "step":  # after a pulse, what is left is no slip
        report.lines["At the last time"] = (
            f"worst relative error {found.slip_error:.1e} in the slip, "
            f"{found.conversion_error:.1e} in the conversion"
        )
    if between is not None:
        report.lines["Between times"] = f"e_l2 {between:.1e}"
    if floor:
        notes = [f"curves good to {floor:.1e}"]
        if solver_tolerance:
            notes.append(f"at tolerance {solver_tolerance:g}")
        if held_out.e_l2 < floor:
            notes.append(f"which the surrogate follows to {held_out.e_l2:.1e}")
        report.lines["Solver"] = ", ".join(notes)
    if tolerance:
        reason = shortfall(found, tolerance)
        report.data["tolerance_met"] = reason is None
        report.lines["Tolerance"] = f"NOT met. {reason}" if reason else f"e_l2 meets {tolerance:g}"
    return report
