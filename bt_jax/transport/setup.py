"""What a pore model is made from. It stays on the host, so no compiled program depends on it."""

import hashlib
from dataclasses import dataclass

import numpy as np
from jax import Array

from bt_jax.chemistry.reactions import RATES, Rate, fingerprint
from bt_jax.core.errors import unknown
from bt_jax.core.parameters import Parameters
from bt_jax.flow import Flow
from bt_jax.solvers.equations import Solver
from bt_jax.solvers.projection.solver import Projection
from bt_jax.solvers.stepping.solver import TimeSteps
from bt_jax.transport.mesh import Mesh
from bt_jax.transport.solute import ALWAYS_LIMITED, NEVER_LIMITED, Solute, linear_onset

METHODS = ("auto", "projection", "steps")


@dataclass(frozen=True)
class Setup:
    """`PoreModel`'s arguments of the same names, and whether inert walls need a `film`."""

    flow: Flow
    reaction: str | Rate
    inlet: str
    outlet: str
    walls: str
    film: bool
    method: str
    max_steps: int

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise unknown("method", self.method, METHODS)

    def equations(self) -> Solute:
        mesh = Mesh.of(self.flow, self.inlet, self.outlet, self.walls, self.film)
        if self.reaction != "linear" or self.method == "steps":
            onset = ALWAYS_LIMITED
        else:
            onset = linear_onset(self.flow) if self.method == "auto" else NEVER_LIMITED
        rate = self.reaction if callable(self.reaction) else RATES[self.reaction]
        return Solute.of(self.flow, mesh, rate, onset)

    def solvers(self, equations: Solute, parameters: Parameters, tolerance: Array) -> list[Solver]:
        """Those that apply at concrete parameters, the fastest first."""
        steps = TimeSteps(tolerance, self.max_steps)
        if self.reaction != "linear" or self.method == "steps" or equations.limiting(parameters):
            return [steps]
        return [Projection(tolerance), steps]

    def identity(self, parameters: Parameters) -> dict[str, str]:
        """As `Model.identity`. What the paper's scheme on a Stokes flow implies has no entry."""
        flow, medium = self.flow, self.flow.medium
        # To fewer digits than solves on two devices share.
        squares = ", ".join(f"{np.mean(faces**2):.3f}" for faces in flow.velocities)
        found = {"medium": medium.digest, "flow": f"mean square velocities {squares}"}
        if flow.sides is None:
            rounded = (faces.round(6).astype(np.float32) + 0 for faces in flow.velocities)
            digest = hashlib.sha256(b"".join(faces.tobytes() for faces in rounded))
            found["velocities"] = digest.hexdigest()[:12]
        if callable(self.reaction):
            found["reaction"], found["rate"] = fingerprint(self.reaction, parameters)
        else:
            found["reaction"] = self.reaction
        found |= {"inlet": self.inlet, "outlet": self.outlet}
        if self.walls == "smooth":
            over = f" over {medium.subdivision:g} voxels" if medium.subdivision > 1 else ""
            found["walls"] = self.walls + over
        if self.reaction == "linear" and self.method != "auto":
            found["method"] = self.method
        return found
