"""`bt-jax flow`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from bt_jax.cli.command import Report
from bt_jax.cli.options import CaseFile, Force, Picture, open_case
from bt_jax.cli.outputs import claim
from bt_jax.cli.progress import Display

_DARCY = 9.869233e-13  # m²


def flow(
    case: CaseFile,
    vtk: Annotated[Path | None, typer.Option(help="Write the field for ParaView (.vti).")] = None,
    figure: Picture = None,
    force: Force = False,
) -> Report:
    """Solve for the flow, permeability and tortuosity."""
    from bt_jax.flow import tortuosity

    vtk = vtk and vtk.with_suffix(".vti")
    claim(vtk, force)
    study = open_case(case)
    with Display() as display:
        with display.doing("Solving the flow"):
            medium, k = study.medium, study.flow.permeability
        with display.doing("Solving pore diffusion"):
            tau = tortuosity(medium)
    in_units = f"{k:.6g} m² = {k / _DARCY:.4g} darcy = {k / medium.voxel_size**2:.6g} voxel²"
    report = Report(
        {
            "permeability": k,
            "tortuosity": tau,
            "porosity": medium.porosity,
            "connected_porosity": medium.connected_porosity,
        },
        {
            "Permeability": in_units if math.isfinite(k) else "infinite (plug flow)",
            "Tortuosity": f"{tau:.6g}",
            "Porosity": f"{medium.porosity:.4f}, connected {medium.connected_porosity:.4f}",
        },
    )
    if vtk:
        from bt_jax.io.vtk import save_vtk
        from bt_jax.plot.slices import centred_velocity

        save_vtk(medium, vtk, velocity_over_superficial=centred_velocity(study.flow))
        report.wrote(vtk)
    if figure:
        from bt_jax.plot.slices import plot_flow

        report.draw(figure, lambda: plot_flow(study.flow))
    return report
