"""`bt-jax predict`."""

from pathlib import Path
from typing import Annotated

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import Force, Picture, Settings, describe, parse_settings
from bt_jax.cli.outputs import claim


def predict(
    model: Annotated[Path, typer.Argument(help="A surrogate from `train`.")],
    settings: Settings = None,
    time: Annotated[
        list[float] | None,
        typer.Option(help="A time in seconds, in place of the case's. May be repeated."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the curve as a table (.csv).")] = None,
    figure: Picture = None,
    force: Force = False,
) -> Report:
    """Give a surrogate's curve. Parameters that are not set keep the case's values."""
    from bt_jax.io.surrogates import load

    claim(out, force, ".csv")
    surrogate = load(model)
    values, times = surrogate.admit(parse_settings(settings), time or surrogate.times)
    curve = surrogate(values, times)
    varied = {name: values[name] for name in surrogate.ranges}
    report = Report(
        {"times": times, "curve": curve, "parameters": values, "e_l2": surrogate.e_l2},
        {
            "Parameters": describe(varied),
            "Curve": f"{len(times)} times, ending at {float(curve[-1]):.6g}",
            "Surrogate": f"{surrogate.method}, with e_l2 {surrogate.e_l2:.1e} on held-out curves",
        },
    )
    if surrogate.spread is not None:
        report.data["standard_deviation"] = surrogate.standard_deviation(values, times)
    if out:
        from bt_jax.io.results import save_table

        save_table(times, curve, out)
        report.wrote(out)
    if figure:
        from bt_jax.plot.curves import plot_curve

        report.draw(figure, lambda: plot_curve(times, curve, describe(varied)))
    return report
