"""Chemistry against published results, and what it costs. Each study prints Markdown rows."""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np

from bt_jax import ColumnModel, SteadyModel, fit, read_curves, read_series
from bt_jax.core.solution import distance
from experiments.benchmark.measure import isolated, timed
from experiments.benchmark.media import data
from experiments.chemistry import cadet, columns, scans, trust
from experiments.trust import table as trust_table

SCANS = "experiments.chemistry.scans"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(name: str) -> np.ndarray:
    return np.loadtxt(data(f"columns/{name}.csv"), delimiter=",", skiprows=1)


def published(_: argparse.Namespace) -> None:
    for length in 50, 100:
        found = columns.nitrification(length)({}, [200.0])[0]
        row(f"Chain, {length} cm", found.round(4), columns.nitrification_exact(length).round(4))
    days, observed, theirs = table("magnesium").T
    ours = fit(columns.magnesium(), days, {"Mg": observed}, {"K": (0.01, 20), "beta": (0.2, 3)})
    residuals = ours.rms_residuals["Mg"], np.sqrt(np.mean((observed - theirs) ** 2))
    row("Magnesium", *np.round(residuals, 3), *(f"{n} {e}" for n, e in ours.parameters.items()))
    for stored, peclet in (0.5, 5), (3, 20), (20, 10):
        row("Golay", stored, peclet, *np.round(scans.golay(stored, peclet), 4))


def langmuir(options: argparse.Namespace) -> None:
    """Each of our tolerances, beside CADET's fastest setting that is no less exact."""
    times, *exact = table("langmuir_2comp").T
    theirs = []
    if options.cadet:
        grids = [(0, n) for n in (192, 256, 384, 512, 768)]
        grids += [(degree, n // degree) for degree in (2, 3, 4) for n in (128, 192, 256, 384)]
        with tempfile.TemporaryDirectory() as folder:
            for grid, tolerance in itertools.product(grids, (3e-4, 1e-4, 2e-5)):
                curves, seconds = cadet.langmuir(
                    options.cadet, Path(folder), times, *grid, tolerance
                )
                theirs.append((seconds, abs(curves.T - exact).mean(), grid, tolerance))
    for tolerance in options.tolerances:
        model = columns.langmuir(tolerance)
        runs = [
            timed(lambda own=model: own.solve({}, times)) for _ in range(2 + 2 * (tolerance > 0.01))
        ]
        (cold, found), warm = runs[0], min(seconds for seconds, _ in runs[1:])
        errors, true = (
            abs(found.curve.T - np.array(exact)).mean(1),
            distance(np.array(exact), found.curve.T),
        )
        peer = min((each for each in theirs if each[1] <= errors.mean()), default=(np.nan,))
        stated = f"{true.max():.1e} true, {found.error:.1e} stated"
        ours = found.counts["elements"], errors.round(4), stated, f"{cold:.1f} s", f"{warm:.2f} s"
        row(tolerance, *ours, *peer, f"{peer[0] / warm:.1f}×")


def recovery(_: argparse.Namespace) -> None:
    seconds, rows = timed(scans.recovery)
    for cells in rows:
        row(*cells, f"{seconds:.0f} s")


def cost(options: argparse.Namespace) -> None:
    for name, kind in itertools.product(options.media, ("inhibited", "coupled", "linear", "chain")):
        curve, state = isolated(f"{SCANS}.curve_and_steady", name, kind)
        times = (f"{run.seconds:.2f} s ({run.cold:.0f} s cold)" for run in (curve, state))
        row(name, kind, *times, f"{curve.memory / 1e9:.2f} GB")


def light_off(_: argparse.Namespace) -> None:
    for grid_error in False, True:
        run = isolated(f"{SCANS}.activation_energy", grid_error)
        row(f"grid_error={grid_error}", f"{run.seconds:.0f} s", run.note)


def ramp(_: argparse.Namespace) -> None:
    """The start of a measured light-off of CO, before the bed heats itself."""
    run = str(data("light-off")) + "/CO2_H2O_CO_"
    inlet = read_series(run + "temp.txt", "T_in", "K", time_unit="min").values
    gas = read_curves(run + "lightoff.txt", ["CO"], time_unit="min", value_unit="mol/L")["CO"]
    fraction = gas.values * inlet  # the gas thins as it warms
    conversion = 1 - fraction / np.median(fraction[inlet < inlet[0] + 20])
    low = slice(np.argmax(conversion > 0.2))
    stated = {"velocity": 1, "dispersion": 0.01, "temperature": 480, "k480": 0.1, "E": 8e4}
    stated["decay"] = "k480 * exp(-E / R * (1 / temperature - 1 / 480))"
    model = SteadyModel(ColumnModel(1, stated, end="closed"), "temperature")
    found = fit(model, inlet[low], conversion[low], {"k480": (1e-3, 10), "E": (2e4, 3e5)})
    row(f"{len(inlet[low])} points up to {inlet[low].max():.0f} K", found.rms_residuals)
    print(found)


def errors(options: argparse.Namespace) -> None:
    print(trust_table(list(trust.findings(options.seed, options.count))))


def main() -> None:
    studies = {
        each.__name__: each
        for each in (published, langmuir, recovery, cost, light_off, ramp, errors)
    }
    parser = argparse.ArgumentParser(prog="python -m experiments.chemistry", description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--cadet", type=Path, help="The folder that holds bin/cadet-cli.")
    parser.add_argument("--tolerances", type=float, nargs="+", default=[0.06, 0.02, 1e-3])
    parser.add_argument("--media", nargs="+", default=["wall"])
    parser.add_argument("--seed", type=int, default=400, help="Seeds below 400 are for tuning.")
    parser.add_argument("--count", type=int, default=6)
    options = parser.parse_args()
    scans.start_jax()
    studies[options.study](options)


if __name__ == "__main__":
    main()
