"""One solute: from its named parameters to its equations on a mesh."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bt_jax.chemistry.reactions import Rate, Reaction
from bt_jax.core.errors import InputError
from bt_jax.core.parameters import Limits, Parameters
from bt_jax.flow import Flow
from bt_jax.medium import Medium, Phase
from bt_jax.solvers.equations import Equations, Operator
from bt_jax.transport.mesh import Coefficients, Mesh
from bt_jax.transport.walls import FILM

_POSITIVE = Limits(open_low=True)

ALWAYS_LIMITED, NEVER_LIMITED = 1.0, np.inf
"""Values of `Solute.onset`. Links need the limiter from a cell Péclet number of 2."""

_ONSETS = 3.0, 100.0  # plug flow rings from 8; from 200 a projection cannot hold a curve's detail
_SPREAD = 0.6  # of the velocities, over their mean: from here no packing that we tried rings


class Solute(Equations):
    """θ ∂c/∂t + ∇·(v c) − ∇·(d D ∇c) + k χ f(c) = 0, and k_s χ f(c) on inert walls.

    Attributes:
        length, voxel_size: In metres.
        fastest: The highest velocity on a face, over the superficial one.
        onset: The limiter fades in as the cell Péclet number rises from this to twice this.
    """

    mesh: Mesh
    reactions: tuple[Reaction, ...]
    length: Array
    voxel_size: Array
    fastest: Array
    onset: Array
    materials: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, flow: Flow, mesh: Mesh, rate: Rate, onset: float) -> Self:
        medium = flow.medium
        fastest = max(abs(faces).max() for faces in flow.velocities)
        numbers = np.array([medium.length, medium.voxel_size, fastest, onset])
        materials = medium.phase_names[Phase.WASHCOAT :]
        return cls(mesh, (Reaction((-1.0,), rate),), *jax.device_put(list(numbers)), materials)  # type: ignore[call-arg,arg-type]

    @property
    def reacting(self) -> Array:
        return self.mesh.reacting

    def in_si(self, p: Parameters) -> dict[str, Array]:
        """The diffusivity and rate constant, whichever way they are stated."""
        diffusivity = p["velocity"] * self.length / p["Pe"] if "Pe" in p else p["diffusivity"]
        rate_constant = p["Da"] * diffusivity / self.length**2 if "Da" in p else p["rate_constant"]
        return {"diffusivity": diffusivity, "rate_constant": rate_constant}

    def passage(self, parameters: Parameters) -> Array:
        return self.length / parameters["velocity"]

    def cell_peclet(self, parameters: Parameters) -> Array:
        """The fastest face's velocity times the voxel size, over the diffusivity."""
        speed = self.fastest * parameters["velocity"]
        return speed * self.voxel_size / self.in_si(parameters)["diffusivity"]

    def numbers(self, parameters: Parameters) -> dict[str, float]:
        """As `PoreModel.numbers`. For NumPy values, so that nothing is compiled."""
        small = {
            name: np.asarray(getattr(self, name)) for name in ("length", "voxel_size", "fastest")
        }
        host = replace(self, **small)  # type: ignore[arg-type]
        diffusivity, rate = host.in_si(parameters).values()
        rates = np.array([rate, *self._by_material(parameters, "rate_constant", 0.0)[1:]])
        ratios = np.array(self._by_material(parameters, "diffusivity", 1.0))
        fastest = np.max(parameters["activity"]) * (rates / ratios).max()
        numbers = {
            "Pe": parameters["velocity"] * host.length / diffusivity,
            "Da": rate * host.length**2 / diffusivity,
            "cell_Pe": host.cell_peclet(parameters),
            "voxel_thiele_modulus": host.voxel_size * np.sqrt(fastest / diffusivity),
        }
        return {name: float(number) for name, number in numbers.items()}

    def _by_material(self, parameters: Parameters, name: str, absent: float) -> list[Any]:
        return [parameters.get(f"{material}_{name}", absent) for material in self.materials]

    @eqx.filter_jit
    def limiting(self, parameters: Parameters) -> Array:
        peclet = self.cell_peclet(parameters)
        share = jnp.clip(peclet / self.onset - 1, 0, 1)
        return jnp.where(peclet > 2, share**2 * (3 - 2 * share), 0)

    def weights(self, parameters: Parameters) -> Array:
        si, passage = self.in_si(parameters), self.passage(parameters)

        def by_phase(name: str, default: float) -> list[Any]:
            return [default, default, *self._by_material(parameters, name, default)]

        diffusion = si["diffusivity"] * passage / self.voxel_size**2
        contact = self.mesh.contact(diffusion * jnp.array(by_phase("diffusivity", 1.0)))
        capacity = passage * jnp.array(by_phase("capacity", 1.0))
        rate = by_phase("rate_constant", 0.0)
        rate[Phase.INERT] = parameters.get("surface_rate_constant", 0.0) / (FILM * self.voxel_size)
        rate[Phase.WASHCOAT] = si["rate_constant"]
        activity = parameters.get("activity", 1.0)  # a reduced model holds a field in its terms
        reaction = passage * (1.0 if jnp.ndim(activity) else activity) * jnp.array(rate)
        return jnp.concatenate([jnp.ones(1), capacity, reaction, contact.ravel()])

    def combined(self, weights: Array, parameters: Parameters) -> Operator:
        phases, activity = len(self.mesh.depths), parameters["activity"]
        speed, capacity, rate, contact = jnp.split(weights, [1, 1 + phases, 1 + 2 * phases])
        coefficients = Coefficients(
            speed, contact.reshape(1, phases, -1), capacity[None], rate[None]
        )
        return self.mesh.operator(coefficients, activity if jnp.ndim(activity) else None)


def linear_onset(flow: Flow) -> float:
    """The cell Péclet number up to which central fluxes keep a linear curve from ringing.

    Where velocities spread, the streamlines' ripples cancel. The power is fitted to slits.
    """
    along = flow.velocities[flow.medium.axis]
    moving = along[along != 0]
    return float(np.clip(_ONSETS[1] * (moving.std() / moving.mean() / _SPREAD) ** 4, *_ONSETS))


def limits(materials: Sequence[str] = ()) -> dict[str, Limits]:
    """The physical parameters with these porous materials, and the values that each may take."""
    found = dict.fromkeys(("velocity", "Pe", "diffusivity"), _POSITIVE)
    found |= dict.fromkeys(("Da", "rate_constant", "surface_rate_constant"), Limits())
    for material in ("washcoat", *materials):
        found |= dict.fromkeys((f"{material}_diffusivity", f"{material}_capacity"), _POSITIVE)
        if material != "washcoat":
            found[f"{material}_rate_constant"] = Limits()
    return found | dict.fromkeys(("activity", "inhibition"), Limits())


def defaults(stated: Collection[str], medium: Medium) -> dict[str, float]:
    """The parameters that may be left out. An error unless each other one is stated once."""
    optional = {"activity": 1.0}
    needed: list[tuple[str, ...]] = [("velocity",), ("Pe", "diffusivity"), ("Da", "rate_constant")]
    for phase, material in enumerate(medium.phase_names[Phase.WASHCOAT :], Phase.WASHCOAT):
        optional[f"{material}_capacity"] = 1.0
        needed.append((f"{material}_diffusivity",))
        if not medium.fraction(phase):  # these then have no effect
            optional[f"{material}_diffusivity"] = 1.0
            if phase == Phase.WASHCOAT and "rate_constant" not in stated:
                optional["Da"] = 0.0
    for names in needed:
        given = [name for name in names if name in stated or name in optional]
        if len(given) > 1:
            raise InputError(f"State {' or '.join(names)}, not both: each fixes the other.")
        if not given:
            raise InputError(f"Give a value for {' or '.join(names)} among the parameters.")
    return optional
