"""Reactions and their rates, which act node by node."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal, jaxprs_in_params

from bt_jax.core.parameters import Parameters

Rate = Callable[..., Array]
"""Takes each species' concentrations, and then the parameters."""

_LEVELS = np.geomspace(1e-6, 1, 100)
_IGNITING = 2.0  # inhibition 6; a coating has several steady states from about 10


def linear(c: Array, parameters: Parameters) -> Array:
    """f = c."""
    return c


def inhibited(c: Array, parameters: Parameters) -> Array:
    """f = c / (1 + inhibition · c)², the Langmuir–Hinshelwood rate of CO on platinum."""
    return c / (1 + parameters["inhibition"] * c) ** 2


RATES: dict[str, Rate] = {"linear": linear, "inhibited": inhibited}


class Reaction(eqx.Module):
    """A rate, and how much of each species it makes: negative for those that it consumes."""

    stoichiometry: tuple[float, ...] = eqx.field(static=True)
    rate: Rate = eqx.field(static=True)

    def __call__(self, c: Array, parameters: Parameters, width: float | Array) -> Array:
        """The rate at (species, nodes) trial states of either sign, with a finite slope at zero.

        `rate` is only asked about positive concentrations. It is mirrored about its value at zero,
        and follows its secant where the scarcest reactant is within `width` of that.
        """
        at_zero = self.rate(*jnp.full_like(c, 1e-100), parameters)  # at 0 its slopes may be NaN
        rise = self.rate(*jnp.maximum(abs(c), width), parameters) - at_zero
        return at_zero + rise * jnp.clip(self.scarcest(c) * (1 / width), -1, 1)

    def scarcest(self, c: Array) -> Array:
        """The lowest concentration of a reactant at each node."""
        reactants = (row for row, made in zip(c, self.stoichiometry, strict=True) if made < 0)
        return functools.reduce(jnp.minimum, reactants)


def may_ignite(rate: Rate, parameters: Parameters, highest: float) -> bool:
    """Whether one solute's rate falls far from its peak as the concentration rises to `highest`."""
    rates = np.asarray(rate(jnp.asarray(highest * _LEVELS), parameters))
    return bool((np.maximum.accumulate(rates) > _IGNITING * rates).any())


def fingerprint(rate: Rate, parameters: Parameters) -> tuple[str, str]:
    """One solute's rate by three of its values, for people; and by a hash of its traced program."""
    probe = dict.fromkeys(sorted(parameters), jnp.array(0.7))
    c = jnp.array([0.03, 0.4, 0.9])
    values = ", ".join(f"{value:.6g}" for value in rate(c, probe).tolist())
    program = jax.make_jaxpr(rate)(c, probe)
    constants = [np.asarray(constant).tolist() for constant in program.consts]
    text = repr((constants, *_operations(program.jaxpr)))
    return f"a function through {values}", hashlib.sha256(text.encode()).hexdigest()[:12]


def _operations(program: Any) -> Iterator[Any]:
    """Each operation with its operands and plain settings, free of how JAX happens to print it."""
    places = {id(each): k for k, each in enumerate([*program.constvars, *program.invars])}

    def operands(variables: Any) -> list[Any]:
        return [repr(float(v.val)) if isinstance(v, Literal) else places[id(v)] for v in variables]

    for step in program.eqns:
        settings = sorted((k, x) for k, x in step.params.items() if type(x) in (int, float))
        yield step.primitive.name, operands(step.invars), settings
        for inner in jaxprs_in_params(step.params):
            yield from _operations(inner)
        places |= {id(each): len(places) + k for k, each in enumerate(step.outvars)}
    yield operands(program.outvars)
