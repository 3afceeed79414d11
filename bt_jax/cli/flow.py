"""`bt-jax flow`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import CaseFile, Force, Picture, Refine, open_case
from bt_jax.cli.outputs import claim
from bt_jax.cli.progress import Display

if TYPE_CHECKING:
    from bt_jax.case import Case

_DARCY = 9.869233e-13  # m²


def flow(
    case: CaseFile,
    vtk: Annotated[Path | None, typer.Option(help="Write the field for ParaView (.vti).")] = None,
    figure: Picture = None,
    refine: Refine = 1,
    force: Force = False,
) -> Report:
    """Solve for the flow, permeability, pressure drop and tortuosity."""
    from bt_jax.medium.resolution import extrapolated_changes

    vtk = vtk and vtk.with_suffix(".vti")
    claim(vtk, force)
    study = open_case(case)
    with Display() as display:
        if refine > 1:  # first, as it may be too large
            with display.doing("Solving the flow on finer grids"):
                finer = [each.flow.permeability for each in study.finer(refine)]
        with display.doing("Solving the flow"):
            medium, k = study.medium, study.flow.permeability
        with display.doing("Solving pore diffusion"):
            tau = _tortuosity(study)
    drop = _pressure_drop(study)
    in_units = f"{k:.6g} m² = {k / _DARCY:.4g} darcy = {k / medium.voxel_size**2:.6g} voxel²"
    report = Report(
        {
            "permeability": k,
            "pressure_drop": drop,
            "tortuosity": tau,
            "porosity": medium.porosity,
            "connected_porosity": medium.connected_porosity,
        },
        {
            "Permeability": in_units if math.isfinite(k) else "infinite (plug flow)",
            "Pressure drop": "needs `velocity` and `viscosity` in [flow]"
            if drop is None
            else f"{drop:.6g} Pa at {study.numbers['velocity']:g} m/s",
            "Tortuosity": f"{tau:.6g}" if math.isfinite(tau) else "infinite (no path in the pores)",
            "Porosity": f"{medium.porosity:.4f}, connected {medium.connected_porosity:.4f}",
        },
    )
    if refine > 1 and math.isfinite(k):
        error = math.hypot(*extrapolated_changes(k, finer, refine)) / k
        report.data |= {"refined_permeability": finer[0], "grid_error": error}
        report.lines["Grid's error"] = f"up to about {error:.1%} of the permeability"
    if (table := study.tables.medium) and any(table.buffers):
        _add_sample(report, replace(study, tables=study.tables.without_buffers()))
    if vtk:
        from bt_jax.io.vtk import save_vtk
        from bt_jax.plot.slices import centred_velocity

        share = study.flow.pressure
        assert share is not None  # as the flow was solved here
        fields = {"velocity_over_superficial": centred_velocity(study.flow)}
        fields |= {"pressure_over_drop": share} | (
            {} if drop is None else {"pressure": drop * share}
        )
        save_vtk(medium, vtk, **fields)
        report.wrote(vtk)
    if figure:
        from bt_jax.plot.slices import plot_flow

        report.draw(figure, lambda: plot_flow(study.flow))
    return report


def _pressure_drop(study: "Case") -> float | None:
    viscosity = study.tables.flow.viscosity
    if viscosity is None or "velocity" not in study.numbers:
        return None
    return float(study.flow.pressure_drop(study.numbers["velocity"], viscosity))


def _tortuosity(study: "Case") -> float:
    """That of the pores, which may be plugged even though fluid passes."""
    from bt_jax.flow import tortuosity

    return tortuosity(study.medium) if study.medium.connected_porosity else math.inf


def _add_sample(report: Report, bare: "Case") -> None:
    """The values of the sample itself, which open buffers change."""
    with Display() as display, display.doing("Solving the sample without its buffers"):
        k, tau, porosity = bare.flow.permeability, _tortuosity(bare), bare.medium.porosity
    report.data["sample"] = {
        "permeability": k,
        "pressure_drop": _pressure_drop(bare),
        "tortuosity": tau,
        "porosity": porosity,
    }
    report.lines["Without buffers"] = f"{k:.6g} m², tortuosity {tau:.6g}, porosity {porosity:.4f}"
