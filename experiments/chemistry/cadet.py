"""The competitive Langmuir column in CADET, by finite volumes or discontinuous Galerkin."""

import subprocess
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from experiments.chemistry.columns import AFFINITIES, CAPACITY, DISPERSION, FEED, PULSE, VELOCITY


def langmuir(
    prefix: Path, folder: Path, times: np.ndarray, degree: int, cells: int, tolerance: float
) -> tuple[np.ndarray, float]:
    """The curves, and the seconds of the time integration alone. Degree 0 is WENO."""
    weno = {"BOUNDARY_MODEL": 0, "WENO_EPS": 1e-10, "WENO_ORDER": 3}
    grid = {"SPATIAL_METHOD": "FV", "NCOL": cells, "RECONSTRUCTION": "WENO", "weno": weno}
    if degree:
        grid = {"SPATIAL_METHOD": "DG", "NELEM": cells, "POLYDEG": degree, "EXACT_INTEGRATION": 0}
    binding = {
        "IS_KINETIC": 0,
        "MCL_KA": AFFINITIES,
        "MCL_KD": [1.0] * 2,
        "MCL_QMAX": [CAPACITY] * 2,
    }
    column = {
        "UNIT_TYPE": "LUMPED_RATE_MODEL_WITHOUT_PORES",
        "NCOMP": 2,
        "NBOUND": [1, 1],
        "COL_LENGTH": 1.0,
        "COL_DISPERSION": DISPERSION,
        "VELOCITY": VELOCITY,
        "TOTAL_POROSITY": 0.5,  # as much solid as fluid
        "INIT_C": [0.0] * 2,
        "INIT_Q": [0.0] * 2,
        "ADSORPTION_MODEL": "MULTI_COMPONENT_LANGMUIR",
        "adsorption": binding,
        "discretization": grid | {"USE_ANALYTIC_JACOBIAN": 1},
    }
    sections = {f"sec_00{k}": {"CONST_COEFF": [level] * 2} for k, level in enumerate((FEED, 0.0))}
    inlet = {"UNIT_TYPE": "INLET", "NCOMP": 2, "INLET_TYPE": "PIECEWISE_CUBIC_POLY", **sections}
    switch = {"SECTION": 0, "CONNECTIONS": [0.0, 1, -1, -1, 1]}
    steps = {"ABSTOL": FEED * tolerance, "RELTOL": tolerance, "ALGTOL": 1e-10}
    case = {
        "model": {
            "NUNITS": 2,
            "unit_000": inlet,
            "unit_001": column,
            "connections": {"NSWITCHES": 1, "switch_000": switch},
            "solver": {"GS_TYPE": 1, "MAX_KRYLOV": 0, "MAX_RESTARTS": 10, "SCHUR_SAFETY": 1e-8},
        },
        "solver": {
            "NTHREADS": 1,
            "USER_SOLUTION_TIMES": times,
            "sections": {
                "NSEC": 2,
                "SECTION_TIMES": [0, PULSE, times[-1]],
                "SECTION_CONTINUITY": [0],
            },
            "time_integrator": steps | {"INIT_STEP_SIZE": 1e-6, "MAX_STEPS": 10**6},
        },
        "return": {"SPLIT_COMPONENTS_DATA": 0, "unit_001": {"WRITE_SOLUTION_OUTLET": 1}},
    }
    path = folder / "langmuir.h5"
    with h5py.File(path, "w") as file:
        _write(file, {"input": case})
    subprocess.run([prefix / "bin/cadet-cli", path], check=True, capture_output=True)
    with h5py.File(path) as file:
        return file["output/solution/unit_001/SOLUTION_OUTLET"][()], file["meta/TIME_SIM"][()]


def _write(group: h5py.Group, entries: dict[str, Any]) -> None:
    for name, entry in entries.items():
        if isinstance(entry, dict):
            _write(group.create_group(name), entry)
        else:
            group[name] = np.bytes_(entry) if isinstance(entry, str) else entry
