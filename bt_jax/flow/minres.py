"""Preconditioned MINRES (Paige and Saunders 1975), for the symmetric systems of this layer.

Nothing differentiates the flow, so the loop runs in Python over compiled pieces. One compiled
V-cycle then serves every velocity, the pressure and diffusion, where a compiled loop would hold a
dozen copies of it and take four times as long to build.
"""

import dataclasses
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bt_jax.core.errors import SolveError
from bt_jax.numerics import Multigrid, Stencil

Blocks = tuple[Array, ...]
"""A vector in parts, each with one value a cell."""

Linear = Callable[[Blocks], Blocks]


def minres(
    apply: Linear,
    precondition: Linear,
    rhs: Blocks,
    tolerance: float,
    max_iterations: int = 2000,
    floor: float = 0.0,
) -> tuple[Blocks, int]:
    """x with apply(x) = rhs, and the iterations spent; or a `SolveError`.

    The residual, in the norm of the positive definite preconditioner, must fall to `floor` or to
    `tolerance` × √(rhs·x). That compares the dissipation of the error with that of the flow, and
    so means the same at any permeability.
    """

    def goal(x: Blocks) -> float:
        return max(floor, tolerance * math.sqrt(abs(dot(rhs, x))))

    x = old_lanczos = old_direction = direction = tuple(map(jnp.zeros_like, rhs))
    lanczos, z = rhs, precondition(rhs)
    residual = old_norm = norm = math.sqrt(abs(dot(lanczos, z)))
    old_cos, cos, old_sin, sin = 1.0, 1.0, 0.0, 0.0
    iterations = 0
    # Aiming a little lower leaves room for the drift of the recurrence from the true residual.
    while abs(residual) > 0.9 * goal(x) and iterations < max_iterations:
        image = apply(z)
        alpha = dot(image, z) / norm**2
        weights = 1 / norm, -alpha / norm, -norm / old_norm
        old_lanczos, lanczos = lanczos, mix(weights, image, lanczos, old_lanczos)
        new_z = precondition(lanczos)
        new_norm = math.sqrt(abs(dot(lanczos, new_z)))

        # The last two Givens rotations act on the new column; a third clears its subdiagonal.
        far, near = old_sin * norm, sin * alpha + old_cos * cos * norm
        diagonal = cos * alpha - old_cos * sin * norm
        pivot = math.hypot(diagonal, new_norm)
        old_cos, cos, old_sin, sin = cos, diagonal / pivot, sin, new_norm / pivot
        weights = 1 / (norm * pivot), -near / pivot, -far / pivot
        old_direction, direction = direction, mix(weights, z, direction, old_direction)
        x = mix((1.0, cos * residual), x, direction)
        z, old_norm, norm, residual = new_z, norm, new_norm, -sin * residual
        iterations += 1

    left = mix((1.0, -1.0), rhs, apply(x))
    residual = math.sqrt(abs(dot(left, precondition(left))))
    if not residual <= goal(x):
        raise SolveError(
            f"The flow solver did not converge: after {iterations} iterations its residual is "
            f"{residual:.1e}, above {goal(x):.1e}. Loosen `tolerance` or raise `max_iterations`."
        )
    return x, iterations


def dot(left: Blocks, right: Blocks) -> float:
    """The inner product, on the host."""
    return float(_dot(left, right))


@jax.jit
def mix(weights: tuple[float, ...], *vectors: Blocks) -> Blocks:
    """Σ weight × vector."""
    return jax.tree.map(lambda *parts: sum(map(jnp.multiply, weights, parts)), *vectors)


@jax.jit
def _dot(left: Blocks, right: Blocks) -> Array:
    return jnp.asarray(sum(map(jnp.vdot, left, right)))


def multigrid(stencil: Stencil, twin: Multigrid | None = None) -> Multigrid:
    """The V-cycle of a symmetric stencil. It shares the index tables of a `twin` on its grid."""
    cycle = _without_transpose(stencil)
    return cycle if twin is None else eqx.combine(eqx.filter(cycle, eqx.is_inexact_array), twin)


@jax.jit
def _without_transpose(stencil: Stencil) -> Multigrid:
    return dataclasses.replace(Multigrid.of(stencil), transposed_levels=())


v_cycle = Multigrid.__call__
