"""How loops of unknown length behave under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax import Array


def lane_by_lane(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, run one lane after another: each has its own iteration counts."""

    @functools.wraps(function)
    def mapped(*arguments: Any) -> Any:
        arrays, rest = eqx.partition(arguments, eqx.is_array)
        return jax.custom_batching.sequential_vmap(lambda a: function(*eqx.combine(a, rest)))(
            arrays
        )

    return mapped


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """Under `vmap`, one flag for all lanes, so that they count their turns together."""
    return flag


@any_lane.def_vmap
def _any_lane_batched(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_lane(flags.any()), False
