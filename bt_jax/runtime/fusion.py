"""Habits that keep XLA's gathers and scatters fast."""

from jax import Array, lax


def take(values: Array, index: Array) -> Array:
    """`values[index]` for indices known to be valid, without the cost of guarding them."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(values: Array, index: Array, amounts: Array) -> Array:
    """`values` with `amounts` added at indices known to be valid."""
    return values.at[index].add(amounts, mode="promise_in_bounds", wrap_negative_indices=False)


def stored(x: Array) -> Array:
    """`x`, written to memory before it is gathered from.

    XLA otherwise recomputes it inside every gather, which makes a V-cycle seven times slower. On
    the CPU it fuses across a bare barrier, but not across this update in place.
    """
    return lax.dynamic_update_slice_in_dim(x, lax.optimization_barrier(x[:1]), 0, axis=0)
