"""`bt-jax inspect`."""

from bt_jax.cli.command import Report
from bt_jax.cli.options import CaseFile, Picture, open_case
from bt_jax.cli.progress import Display


def inspect(case: CaseFile, figure: Picture = None) -> Report:
    """Show a medium's phases, connectivity and need for memory.

    Slices are drawn beside the case file, unless --figure names another place.
    """
    from bt_jax.case.memory import curve_job, needed_memory
    from bt_jax.medium import Phase
    from bt_jax.plot.slices import plot_medium
    from bt_jax.runtime import machine

    with Display() as display, display.doing("Reading the medium"):
        study = open_case(case)
        stages = list(study.stages(check=False))
    medium = stages[-1][1]
    shares = {phase.name.lower(): medium.fraction(phase) for phase in Phase}
    job = curve_job(study.tables.transport.reaction if study.tables.transport else "linear")
    memory = needed_memory(job, medium.phases.size, medium.reachable("fixed").sum())
    steps = [
        {
            "step": name,
            "shape": stage.shape,
            "porosity": stage.porosity,
            "connected_porosity": stage.connected_porosity,
        }
        for name, stage in stages
    ]
    report = Report(
        {
            "shape": medium.shape,
            "length": medium.length,
            "fractions": shares,
            "porosity": medium.porosity,
            "connected_porosity": medium.connected_porosity,
            "open_axes": (open_axes := medium.open_axes),
            "memory_bytes": int(memory),
            "steps": steps,
        },
        {
            "Voxels": f"{_size(medium.shape)}, of {medium.voxel_size:g} m",
            "Length": f"{medium.length:g} m along axis {medium.axis}",
            "Phases": ", ".join(f"{name} {share:.2%}" for name, share in shares.items()),
            "Porosity": f"{medium.porosity:.4f}, connected {medium.connected_porosity:.4f}",
            "Open axes": ", ".join(map(str, open_axes)) or "none",
            "Memory": f"about {memory / 1e9:.3g} GB a curve, of {machine.memory() / 1e9:.3g} GB",
        },
    )
    if len(stages) > 1:
        for name, stage in stages:
            report.lines[f"Step: {name}"] = (
                f"{_size(stage.shape)}, porosity {stage.porosity:.4f}, "
                f"connected {stage.connected_porosity:.4f}"
            )
    if not medium.connected_porosity:
        report.lines["Blocked"] = f"no path along axis {medium.axis}, so nothing can flow"
    report.draw(figure or case.with_name(f"{case.stem}-medium.png"), lambda: plot_medium(stages))
    return report


def _size(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))
