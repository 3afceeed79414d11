"""From a sample's phases and its named parameters to the operator."""

from collections.abc import Collection
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bt_jax.core.errors import InputError
from bt_jax.core.parameters import Limits, Parameters
from bt_jax.flow import Flow
from bt_jax.medium import Phase
from bt_jax.numerics.grid import take
from bt_jax.solvers.operator import Domain, Operator, in_series

_POSITIVE = Limits(open_low=True)
LIMITS = {
    "velocity": _POSITIVE,
    "Pe": _POSITIVE,
    "diffusivity": _POSITIVE,
    "Da": Limits(),
    "rate_constant": Limits(),
    "washcoat_diffusivity": _POSITIVE,
    "washcoat_capacity": _POSITIVE,
    "activity": Limits(),
    "inhibition": Limits(),
}
"""The physical parameters, and the values that each may take."""


class Weights(NamedTuple):
    """Of convection; diffusion across pore, mixed and washcoat faces; reaction; and storage."""

    speed: Array
    pore: Array
    mixed: Array
    coat: Array
    reaction: Array
    pore_storage: Array
    coat_storage: Array


class Physics(eqx.Module):
    """A sample with its flow, ready to give the operator at any parameters.

    The operator is a weighted sum of seven fixed terms, which is what a reduced model keeps.
    """

    domain: Domain
    washcoat: Array
    washcoat_cells: Array
    length: Array

    @classmethod
    def of(cls, flow: Flow, inlet: str, outlet: str) -> Self:
        medium = flow.medium
        domain = Domain.of(
            medium.reachable(inlet), flow.velocities, axis=medium.axis, inlet=inlet, outlet=outlet
        )
        washcoat = domain.grid.gather(medium.phases) == Phase.WASHCOAT
        arrays = washcoat, np.flatnonzero(washcoat), np.float64(medium.length)
        return cls(domain, *jax.device_put(arrays))

    def residence_time(self, parameters: Parameters) -> Array:
        """L / u in seconds: the operator's unit of time."""
        return self.length / parameters["velocity"]

    @eqx.filter_jit
    def cell_peclet(self, parameters: Parameters) -> Array:
        """The fastest face's velocity times the voxel size, over the diffusivity."""
        per_area = self.domain.grid.shape[self.domain.axis] ** 2
        return self.domain.outflow.max() / per_area / term_weights(parameters, self.length).pore

    def reactivity(self, parameters: Parameters) -> Array:
        return term_weights(parameters, self.length).reaction * self._activity(parameters)

    def operator(self, parameters: Parameters, weights: Array | None = None) -> Operator:
        """The operator at `parameters`, or with other `weights` in the order of `Weights`."""
        speed, pore, mixed, coat, reaction, pore_storage, coat_storage = (
            term_weights(parameters, self.length) if weights is None else weights
        )
        beside = take(self.washcoat, self.domain.grid.neighbours)
        own = jnp.where(self.washcoat, coat, pore)
        return self.domain.operator(
            capacity=jnp.where(self.washcoat, coat_storage, pore_storage),
            conductance=jnp.vstack([jnp.where(beside == self.washcoat, own, mixed), own]),
            reactivity=reaction * self._activity(parameters),
            speed=speed,
        )

    def _activity(self, parameters: Parameters) -> Array:
        activity = parameters["activity"]
        return self.washcoat * (
            self.domain.grid.gather(activity) if jnp.ndim(activity) else activity
        )


def in_si(parameters: Parameters, length: Array) -> dict[str, Array]:
    """The diffusivity and rate constant, whichever way they are stated."""
    p = parameters
    diffusivity = p["velocity"] * length / p["Pe"] if "Pe" in p else p["diffusivity"]
    rate_constant = p["Da"] * diffusivity / length**2 if "Da" in p else p["rate_constant"]
    return {"diffusivity": diffusivity, "rate_constant": rate_constant}


def term_weights(parameters: Parameters, length: Array) -> Weights:
    """What the parameters make of each of the operator's terms."""
    si, velocity = in_si(parameters, length), parameters["velocity"]
    pore, ratio = si["diffusivity"] / (velocity * length), parameters["washcoat_diffusivity"]
    diffusion = pore, pore * in_series(ratio, 1.0), pore * ratio
    reaction, one = si["rate_constant"] * length / velocity, jnp.ones(())
    return Weights(one, *diffusion, reaction, one, parameters["washcoat_capacity"])


def defaults(stated: Collection[str], *, washcoat: bool) -> dict[str, float]:
    """The parameters that may be left out. An error unless each other one is stated once."""
    optional = {"washcoat_capacity": 1.0, "activity": 1.0}
    if not washcoat:  # these then have no effect
        optional |= {"washcoat_diffusivity": 1.0} | (
            {} if "rate_constant" in stated else {"Da": 0.0}
        )
    for names in (
        ("velocity",),
        ("Pe", "diffusivity"),
        ("Da", "rate_constant"),
        ("washcoat_diffusivity",),
    ):
        given = [name for name in names if name in stated or name in optional]
        if len(given) > 1:
            raise InputError(f"State {' or '.join(names)}, not both: each fixes the other.")
        if not given:
            raise InputError(f"Give a value for {' or '.join(names)} among the parameters.")
    return optional
