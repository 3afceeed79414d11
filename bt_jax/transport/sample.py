"""A mesh with the sizes that give it units, and how much limiting its convection needs."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bt_jax.core.parameters import Parameters
from bt_jax.flow import Flow
from bt_jax.medium import Phase
from bt_jax.transport.mesh import Mesh

ALWAYS_LIMITED, NEVER_LIMITED = 1.0, np.inf
"""Values of `Sample.onset`. Links need the limiter from a cell Péclet number of 2."""

_ONSETS = 3.0, 100.0  # plug flow rings from 8; from 200 a projection cannot hold a curve's detail
_SPREAD = 0.6  # of the velocities, over their mean: from here no packing that we tried rings


class Sample(eqx.Module):
    """What the equations of one solute and of a mixture know of a scan.

    Attributes:
        length, voxel_size: In metres.
        fastest: The highest velocity on a face, over the superficial one.
        onset: The limiter fades in as the cell Péclet number rises from this to twice this.
    """

    mesh: Mesh
    length: Array
    voxel_size: Array
    fastest: Array
    onset: Array
    materials: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, flow: Flow, mesh: Mesh, onset: float) -> Self:
        medium = flow.medium
        fastest = max(abs(faces).max() for faces in flow.velocities)
        numbers = np.array([medium.length, medium.voxel_size, fastest, onset])
        return cls(mesh, *jax.device_put(list(numbers)), medium.phase_names[Phase.WASHCOAT :])  # type: ignore[call-arg,arg-type]

    def by_phase(self, parameters: Parameters, name: str, default: float) -> list[Any]:
        """Each material's parameter that ends in `name`, after the pores' and the film's default."""
        own = (parameters.get(f"{material}_{name}", default) for material in self.materials)
        return [default, default, *own]

    def numbers(
        self, velocity: Any, diffusivity: Any, constants: Any, ratios: Any
    ) -> dict[str, Any]:
        """From (species,) diffusivities, and rate constants and diffusivity ratios by phase."""
        length, voxel, fastest = map(np.asarray, (self.length, self.voxel_size, self.fastest))
        own = np.atleast_1d(diffusivity)
        per_area = (np.atleast_2d(constants) / own[:, None])[:, Phase.WASHCOAT :]
        numbers = {
            "Pe": velocity * length / own.min(),
            "Da": per_area[:, 0].max() * length**2,
            "cell_Pe": fastest * velocity * voxel / own.min(),
            "voxel_thiele_modulus": voxel * np.sqrt((per_area / ratios[Phase.WASHCOAT :]).max()),
        }
        return {name: float(number) for name, number in numbers.items()}

    def limiting(self, velocity: Array, diffusivity: Array) -> Array:
        """As `Equations.limiting`, for the least diffusivity in the pores."""
        peclet = self.fastest * velocity * self.voxel_size / diffusivity
        share = jnp.clip(peclet / self.onset - 1, 0, 1)
        return jnp.where(peclet > 2, share**2 * (3 - 2 * share), 0)


def linear_onset(flow: Flow) -> float:
    """The cell Péclet number up to which central fluxes keep a linear curve from ringing.

    Where velocities spread, the streamlines' ripples cancel. The power is fitted to slits.
    """
    along = flow.velocities[flow.medium.axis]
    moving = along[along != 0]
    return float(np.clip(_ONSETS[1] * (moving.std() / moving.mean() / _SPREAD) ** 4, *_ONSETS))
