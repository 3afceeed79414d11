"""OpenFOAM on the pores of a voxel image, one cell a voxel, flow along axis 0."""

import os
import re
import shutil
from pathlib import Path

import numpy as np

from experiments.benchmark.measure import Run, execute

SCHEMES = """
ddtSchemes { default %s; }
gradSchemes { default Gauss linear; }
divSchemes { default Gauss linear; }
laplacianSchemes { default Gauss linear orthogonal; }
interpolationSchemes { default linear; }
snGradSchemes { default orthogonal; }
"""

SOLUTION = """
solvers {
    p { solver GAMG; smoother GaussSeidel; tolerance 0; relTol 0.1; }
    U { solver smoothSolver; smoother symGaussSeidel; tolerance 0; relTol 0.1; }
    T { solver GAMG; smoother GaussSeidel; tolerance 1e-6; relTol 0; }
}
SIMPLE { consistent yes; residualControl { p 1e-6; U 1e-6; } }
relaxationFactors { equations { U 0.8; } }
"""

PRESSURE_DROP = 1e-3
"""With unit voxels and viscosity, this keeps the Reynolds number near 1e-5."""


def find_openfoam(prefix: Path | None) -> dict[str, str] | None:
    """The environment that runs OpenFOAM from a conda prefix or from the PATH, if it is there."""
    environment = dict(os.environ)
    if prefix is not None:
        environment["PATH"] = f"{prefix / 'bin'}{os.pathsep}{environment['PATH']}"
        environment |= {"WM_PROJECT_DIR": str(prefix), "FOAM_MPI": "sys-mpich"}
    return environment if shutil.which("simpleFoam", path=environment["PATH"]) else None


class FoamCase:
    """A meshed case in voxel units. Meshing is never timed."""

    def __init__(self, pores: np.ndarray, folder: Path, environment: dict[str, str]) -> None:
        self.shape, self.folder, self.environment = pores.shape, folder, environment
        self._mesh(pores)

    def stokes(self) -> Run:
        """SIMPLEC, timed until the flow rate stays within 1e-4 of its limit."""
        self._control("steadyState", 1, 5000, "sum", "phi")
        self._write("constant/transportProperties", "transportModel Newtonian; nu 1;")
        self._write("constant/turbulenceProperties", "simulationType laminar;")
        inlet, outlet = (f"fixedValue; value uniform {p}" for p in (PRESSURE_DROP, 0))
        self._field("p", "Scalar", "0 2 -2", "0", inlet=inlet, outlet=outlet)
        self._field("U", "Vector", "0 1 -1", "(0 0 0)", walls="noSlip")
        run, rates = self._solve("simpleFoam")
        errors = np.abs(rates / rates[-1] - 1)
        enough = np.flatnonzero(errors > 1e-4)[-1] + 1
        clock = re.findall(r"ExecutionTime = (\S+) s", run.output)
        self.velocity = rates[-1] / (self.shape[1] * self.shape[2])
        for name in ("U", "phi"):
            shutil.copy(self.folder / str(len(rates)) / name, self.folder / "0")
        self.permeability = self.velocity * self.shape[0] / PRESSURE_DROP
        note = f"{enough + 1} iterations, k = {self.permeability:.6g} voxel²"
        return Run(float(clock[enough]), errors[enough], memory=run.memory, note=note)

    def transport(self, peclet: float, end: float, steps: int) -> tuple[Run, np.ndarray]:
        """Euler steps to `end` (in L/u) on the flow that `stokes` left: the run and its curve."""
        length = self.shape[0]
        self._control("Euler", end * length / self.velocity / steps, steps, "areaAverage", "T")
        self._write("constant/transportProperties", f"DT {self.velocity * length / peclet};")
        self._field("T", "Scalar", "0 0 0", "0", inlet="fixedValue; value uniform 1")
        return self._solve("scalarTransportFoam")

    def _mesh(self, pores: np.ndarray) -> None:
        x, y, z = pores.shape
        corners = [(i, j, k) for k in (0, z) for i, j in ((0, 0), (x, 0), (x, y), (0, y))]
        self._control("steadyState", 1, 1, "sum", "phi")
        self._write("system/fvSolution", SOLUTION)
        self._write(
            "system/blockMeshDict",
            f"""vertices ({" ".join(f"({i} {j} {k})" for i, j, k in corners)});
            blocks (hex (0 1 2 3 4 5 6 7) ({x} {y} {z}) simpleGrading (1 1 1));
            boundary (
                inlet {{ type patch; faces ((0 4 7 3)); }}
                outlet {{ type patch; faces ((1 2 6 5)); }}
                sides {{ type symmetry; faces ((0 1 5 4) (3 7 6 2) (0 3 2 1) (4 5 6 7)); }}
                walls {{ type wall; faces (); }}
            );""",
        )
        self._run("blockMesh")
        cells = np.flatnonzero(pores.ravel(order="F"))
        labels = " ".join(map(str, cells))
        self._write("constant/polyMesh/sets/pores", f"{len(cells)} ({labels})", "cellSet")
        self._run("subsetMesh", "pores", "-patch", "walls", "-overwrite")

    def _control(self, scheme: str, step: float, steps: int, operation: str, field: str) -> None:
        self._write("system/fvSchemes", SCHEMES % scheme)
        self._write(
            "system/controlDict",
            f"""startFrom startTime; startTime 0; stopAt endTime; endTime {steps * step};
            deltaT {step}; writeControl timeStep; writeInterval {steps}; writeFormat binary;
            writePrecision 12; runTimeModifiable no;
            functions {{ outlet {{
                type surfaceFieldValue; libs (fieldFunctionObjects); writeFields no;
                regionType patch; name outlet; operation {operation}; fields ({field});
            }} }}""",
        )

    def _field(self, name: str, rank: str, units: str, value: str, **conditions: str) -> None:
        patches = dict.fromkeys(("inlet", "outlet", "walls"), "zeroGradient")
        patches |= {"sides": "symmetry", **conditions}
        boundary = " ".join(f"{patch} {{ type {kind}; }}" for patch, kind in patches.items())
        body = f"dimensions [{units} 0 0 0 0]; internalField uniform {value};"
        self._write(f"0/{name}", f"{body} boundaryField {{ {boundary} }}", f"vol{rank}Field")

    def _write(self, name: str, body: str, kind: str = "dictionary") -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        header = f"FoamFile {{ version 2.0; format ascii; class {kind}; object {path.name}; }}"
        path.write_text(f"{header}\n{body}\n")

    def _run(self, *command: str) -> Run:
        return execute([*command, "-case", str(self.folder)], self.environment)

    def _solve(self, solver: str) -> tuple[Run, np.ndarray]:
        run = self._run(solver)
        return run, np.array(re.findall(r"\(outlet\) of \w+ = (\S+)", run.output), dtype=float)
