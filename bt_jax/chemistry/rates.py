"""Rate laws, which act node by node, and what can be told from their programs."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from bt_jax.core.parameters import Parameters
from bt_jax.core.solution import SMALLEST_CURVE
from bt_jax.runtime.programs import operations_on, program_digest

Rate = Callable[..., Array]
"""Takes each species' concentrations, and then the parameters."""

NOTHING = 1e-100
"""Stands for a concentration of zero, at which a rate's slopes may be NaN."""

EXHAUSTED = SMALLEST_CURVE
"""A rate that does not vanish with a reactant fades out below this share of the latter's scale."""

_LINEAR = {  # operations, and which of their operands may be concentrations
    **dict.fromkeys(("add", "sub"), ([True, True],)),
    **dict.fromkeys(("neg", "convert_element_type", "broadcast_in_dim", "result"), ([True],)),
    "mul": ([True, False], [False, True]),
    "div": ([True, False],),
}
_KEEPING_SIGN = {*_LINEAR, "integer_pow", "pow", "sqrt", "exp", "min", "max"} - {"sub", "neg"}


def linear(c: Array, parameters: Parameters) -> Array:
    """f = c."""
    return c


def inhibited(c: Array, parameters: Parameters) -> Array:
    """f = c / (1 + inhibition · c)², the Langmuir–Hinshelwood rate of CO on platinum."""
    return c / (1 + parameters["inhibition"] * c) ** 2


RATES: dict[str, Rate] = {"linear": linear, "inhibited": inhibited}


class RateLaw(eqx.Module):
    """A rate, and how much of each species it makes: negative for those that it consumes.

    A solver tries states of either sign, and needs finite slopes. So unless it is `linear`, `rate`
    is only asked about positive concentrations. It is mirrored about its value without the scarcest
    reactant, and follows its secant within a width of that. Products are treated alike.
    """

    stoichiometry: tuple[float, ...] = eqx.field(static=True)
    rate: Rate = eqx.field(static=True)
    linear: bool = eqx.field(static=True, default=False)

    def __call__(self, c: Array, scales: Any, parameters: Parameters, width: Any) -> Array:
        """The rate at (species, nodes) concentrations in units of their `scales`."""
        if self.linear:
            return self._at(list(c), scales, parameters)
        positive = self._positive(c, width)
        total = rate = self._at(positive, scales, parameters)
        for sign in 1, -1:
            if self._consumed(sign):
                scarcest, without = self._without_scarcest(sign, c, positive, scales, parameters)
                forward = sign * rate - jnp.minimum(without, 0)
                lasting = jnp.clip(without, 0, jnp.maximum(forward, 0))
                total += sign * (jnp.clip(scarcest * (1 / width), -1, 1) - 1) * (forward - lasting)
                total += sign * (_fading(scarcest * (1 / EXHAUSTED)) - 1) * lasting
        return total

    def apparent_constant(self, c: Array, scales: Any, parameters: Parameters, width: Any) -> Array:
        """The forward rate over its scarcest reactant's concentration."""
        if not self._consumed(1):
            return jnp.ones_like(c[0])
        positive = self._positive(c, width)
        scarcest, without = self._without_scarcest(1, c, positive, scales, parameters)
        forward = self._at(positive, scales, parameters) - jnp.minimum(without, 0)
        return abs(forward) / jnp.maximum(abs(scarcest), width)

    def _at(self, rows: Sequence[Array], scales: Any, parameters: Parameters) -> Array:
        own = (scale * row for scale, row in zip(scales, rows, strict=True))
        return jnp.broadcast_to(self.rate(*own, parameters), rows[0].shape)

    def _consumed(self, sign: int) -> list[int]:
        return [k for k, made in enumerate(self.stoichiometry) if sign * made < 0]

    def _positive(self, c: Array, width: Any) -> list[Array]:
        """A species that only speeds or slows the rate falls to nothing, too flatly for a root."""
        return [
            jnp.maximum(abs(row), width)
            if made
            else row * jnp.clip(row / width, 0, 1) ** 3 + NOTHING
            for row, made in zip(c, self.stoichiometry, strict=True)
        ]

    def _without_scarcest(
        self, sign: int, c: Array, positive: list[Array], scales: Any, parameters: Parameters
    ) -> tuple[Array, Array]:
        """The least concentration that this direction consumes, and its rate with none of that."""
        consumed, rows = self._consumed(sign), list(positive)
        scarcest = functools.reduce(jnp.minimum, (c[k] for k in consumed))
        for k in consumed:
            rows[k] = jnp.where(len(consumed) == 1 or c[k] == scarcest, NOTHING, rows[k])
        return scarcest, sign * self._at(rows, scales, parameters)


def _fading(x: Array) -> Array:
    """Odd, smooth, and 1 from x = 2 on."""
    x = jnp.clip(x, -2, 2)
    return x - x * abs(x) / 4


def is_linear(rate: Rate, species: int, parameters: Collection[str]) -> bool:
    """Whether a rate's program only adds concentrations, and scales them by other values."""
    steps = _steps(rate, species, parameters)
    return all(varies in _LINEAR.get(name, ()) for name, varies in steps)


def may_reverse(rate: Rate, species: int, parameters: Collection[str]) -> bool:
    """Whether a rate's program can change its sign with the concentrations."""
    return any(name not in _KEEPING_SIGN for name, _ in _steps(rate, species, parameters))


def _steps(rate: Rate, species: int, parameters: Collection[str]) -> list[tuple[str, list[bool]]]:
    return operations_on(species, rate, *np.ones((species, 1)), dict.fromkeys(parameters, 1.0))


def fingerprint(rate: Rate, parameters: Parameters) -> tuple[str, str]:
    """One solute's rate by three of its values, for people; and by a hash of its traced program."""
    probe = dict.fromkeys(sorted(parameters), jnp.array(0.7))
    c = jnp.array([0.03, 0.4, 0.9])
    values = ", ".join(f"{value:.6g}" for value in rate(c, probe).tolist())
    return f"a function through {values}", program_digest(rate, c, probe)
