"""`bt-jax train`."""

import dataclasses
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import CaseFile, Force, Picture, Seed, claim, open_case
from bt_jax.cli.progress import Display

if TYPE_CHECKING:
    from bt_jax.surrogates import Surrogate


def _choice(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


def train(
    case: CaseFile,
    out: Annotated[Path, typer.Option(help="The surrogate's file (.npz).")],
    method: Annotated[str, typer.Option(help="gp, mlp, cross, or auto for the best.")] = "auto",
    budget: Annotated[int | None, typer.Option(min=1, help="The most training curves.")] = None,
    tolerance: Annotated[float | None, _choice("Add curves until e_l2 is this small.")] = None,
    data: Annotated[Path | None, _choice("Take the curves of this sweep (.nc).")] = None,
    kernel: Annotated[str | None, _choice("For gp: rbf, matern or rational_quadratic.")] = None,
    activation: Annotated[str | None, _choice("For mlp: tanh, relu, leaky_relu or elu.")] = None,
    interpolation: Annotated[str | None, _choice("For cross: polynomial or linear.")] = None,
    seed: Seed = 0,
    figure: Picture = None,
    force: Force = False,
) -> Report:
    """Train a surrogate over the case's [ranges], and score it on other curves."""
    from bt_jax import surrogates
    from bt_jax.io.surrogates import save

    claim(out, force)
    study = open_case(case)
    stated = {"kernel": kernel, "activation": activation, "interpolation": interpolation}
    options: dict[str, Any] = {name: value for name, value in stated.items() if value}
    with Display() as display, warnings.catch_warnings():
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
                **options,
            )
        else:
            with display.doing("Training"):
                found = _from_file(data, method, budget, seed, options)
            found.require_case(model)
    defaults = {name: x for name, x in found.parameters.items() if name not in study.unstated}
    found = dataclasses.replace(found, parameters=defaults)
    save(found, out)
    report = _report(found, tolerance)
    solver = model.with_tolerance(tolerance / 10) if tolerance else model
    if data is None and (accuracy := getattr(solver, "tolerance", None)):
        report.data["solver_tolerance"] = accuracy
        report.lines["Solver"] = f"tolerance {accuracy:.1e}, which adds to these errors"
    report.wrote(out)
    if figure:
        from bt_jax.plot import figures
        from bt_jax.plot.training import plot_training

        figures.save(plot_training(found), figure)
        report.wrote(figure)
    return report


def _from_file(
    path: Path, method: str, budget: int | None, seed: int, options: dict[str, Any]
) -> "Surrogate":
    from bt_jax.io.results import load_curves
    from bt_jax.surrogates import train_on_curves

    sweep = load_curves(path).solved()
    return train_on_curves(
        {name: values[:budget] for name, values in sweep.points.items()},
        sweep.times,
        sweep.curves[:budget],
        method,
        ranges=sweep.ranges,
        parameters=sweep.parameters,
        identity=sweep.identity,
        seed=seed,
        **options,
    )


def _report(found: "Surrogate", tolerance: float | None) -> Report:
    held_out, between = len(found.held_out.true), found.held_out.between
    report = Report(
        {
            "method": found.method,
            "training_curves": found.training_curves,
            "held_out_curves": held_out,
            "e_l2": found.e_l2,
            "e_max": found.e_max,
            "e_l2_between_times": between,
            "ranges": found.ranges,
        },
        {
            "Method": f"{found.method}, on {found.training_curves} curves",
            "Errors": f"e_l2 {found.e_l2:.1e}, e_max {found.e_max:.1e} on {held_out} other curves",
        },
    )
    if between is not None:
        report.lines["Between times"] = f"e_l2 {between:.1e}"
    if tolerance:
        met = report.data["tolerance_met"] = found.e_l2 <= tolerance
        advice = "is NOT met. Raise --budget, narrow the ranges, or try another --method"
        report.lines["Tolerance"] = f"{tolerance:g} {'is met' if met else advice}"
    return report
