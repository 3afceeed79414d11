"""`bt-jax predict`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.grids import Over, parse_grid
from bt_jax.cli.options import Force, Picture, Settings, describe, parse_settings
from bt_jax.cli.outputs import claim
from bt_jax.core import sizes
from bt_jax.core.errors import InputError

if TYPE_CHECKING:
    from bt_jax.surrogates import Surrogate


def predict(
    model: Annotated[Path, typer.Argument(help="A surrogate from `train`.")],
    settings: Settings = None,
    over: Over = None,
    time: Annotated[
        list[float] | None,
        typer.Option(help="A time in seconds, in place of the case's. May be repeated."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the curves as a table (.csv).")] = None,
    figure: Picture = None,
    force: Force = False,
) -> Report:
    """Give a surrogate's curve, or its curves over a grid.

    Parameters that are not set keep the case's values. --over also takes the time, or the
    parameter along which steady results run.
    """
    import numpy as np

    from bt_jax.io.results import Curves, save_table
    from bt_jax.io.surrogates import load

    claim(out, force, ".csv")
    surrogate, stated = load(model), parse_settings(settings)
    axes = surrogate.outputs, surrogate.abscissa
    points, times = _grid(surrogate, over or [], stated, time)
    values, times = surrogate.admit(stated | {name: x[0] for name, x in points.items()}, times)
    held = {name: x for name, x in values.items() if name not in points}
    title = describe({name: held[name] for name in surrogate.ranges if name in held})
    if points:
        count = max(map(len, points.values()))
        sizes.require_curves(count, len(times), len(surrogate.outputs) or 1)
        if out:
            sizes.ROWS.require(count * len(times))
        found = surrogate.curves({n: np.full(count, x) for n, x in held.items()} | points, times)
    else:
        found = np.asarray(surrogate(values, times))
    report = _report(surrogate, title, points, times, found)
    report.data["parameters"] = held
    if surrogate.spread is not None and not points:
        deviations = surrogate.standard_deviation(values, times)
        report.data["standard_deviation"] = _by_output(surrogate, deviations)
    if out:
        save_table(times, found, out, *axes, points)
        report.wrote(out)
    if figure:
        from bt_jax.plot.curves import plot_curve, plot_sweep

        if points:
            many = Curves(points, times, found, np.zeros(len(found)), outputs=surrogate.outputs)
            report.draw(figure, lambda: plot_sweep(replace(many, abscissa=surrogate.abscissa)))
        else:
            report.draw(figure, lambda: plot_curve(times, found, title, *axes))
    return report


def _grid(
    surrogate: "Surrogate", over: list[str], stated: dict[str, float], time: list[float] | None
) -> tuple[dict[str, Any], Any]:
    """The points of --over, and the values of the abscissa."""
    abscissa = surrogate.abscissa
    along = [option for option in over if option.partition("=")[0].strip() == abscissa]
    points = parse_grid([option for option in over if option not in along])
    if twice := [name for name in points if name in stated]:
        raise InputError(f"Give {twice[0]} either with --set or with --over.")
    if time and (along or abscissa != "time"):
        raise InputError(f"Leave out --time: --over {abscissa}=... says where to predict.")
    return points, parse_grid(along).get(abscissa, time or surrogate.times)


def _report(
    surrogate: "Surrogate", title: str, points: dict[str, Any], times: Any, found: Any
) -> Report:
    key = "curves" if surrogate.outputs else "curve"
    report = Report(
        {"times": times, key: _by_output(surrogate, found), "e_l2": surrogate.e_l2},
        {"Parameters": title} if title else {},
    )
    report.data["abscissa"] = abscissa = surrogate.abscissa
    extent = f"{len(times)} " + ("times" if abscissa == "time" else f"values of {abscissa}")
    if points:
        report.data["points"] = points
        report.lines["Curves"] = f"{len(found)} over {', '.join(points)}, of {extent} each"
    elif surrogate.outputs:
        last = describe(_by_output(surrogate, found[-1]))
        report.lines["Curves"] = f"{extent}, ending at {last} mol/m³"
    else:
        report.lines["Curve"] = f"{extent}, ending at {found[-1]:.6g}"
    report.lines["Surrogate"] = (
        f"{surrogate.method}, with e_l2 {surrogate.e_l2:.1e} on held-out curves"
    )
    return report


def _by_output(surrogate: "Surrogate", values: Any) -> Any:
    return {name: values[..., k] for k, name in enumerate(surrogate.outputs)} or values
