"""The path for a linear rate as a differentiable solve.

The basis holds the field and its adjoint, so the curve's derivative is that of the projection on
a frozen basis. One basis serves any number of parameters, in forward and in reverse mode.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.core.feed import Feed
from bt_jax.core.solution import Solution, Status
from bt_jax.numerics.lanes import lane_by_lane
from bt_jax.solvers.projection.growth import TIGHTEST, grow, overshoots
from bt_jax.solvers.projection.subspace import Linear, Projected, combine
from bt_jax.transport.physics import Physics

Evidence = dict[str, Array]
Inputs = tuple[dict[str, Array], Feed, Array]
Setting = tuple[Physics, Array]


def project_through(
    physics: Physics,
    parameters: dict[str, Array],
    feed: Feed,
    times: Array,
    tolerance: Array,
    rough_slopes: bool,
) -> Solution:
    """The curve at `times` in seconds."""
    # The adjoint does not square a slope's error as it does the curve's, so slopes ask for more.
    tighter = jnp.clip(tolerance**1.5, min=jnp.minimum(tolerance, TIGHTEST))
    tolerances = jnp.array([tolerance, tolerance if rough_slopes else tighter])
    curve, evidence = _project((parameters, feed, times), lax.stop_gradient((physics, tolerances)))
    evidence = lax.stop_gradient(evidence)
    status = jnp.where(overshoots(curve, feed, tolerance), Status.OVERSHOOT, Status.OK)
    status = jnp.where(evidence["converged"], status, Status.NOT_CONVERGED)
    counts = {"solves": evidence["size"] - 2, "cycles": evidence["cycles"]}
    return Solution(curve, status, evidence["error"], counts, evidence["imbalance"])


def linear_problem(physics: Physics, parameters: dict[str, Array]) -> Linear:
    """With time in seconds, so that no parameter moves the times or the feed."""
    problem = Linear.of(physics.operator(parameters))
    return problem.slowed(physics.residence_time(parameters))


@lane_by_lane
def _project_with_slopes(
    inputs: Inputs, setting: Setting, varied: tuple[str, ...]
) -> tuple[Array, Evidence, Projected, Projected | None, Array | None]:
    """The curve with its evidence, and what derivatives need: the projection, its slopes in the
    varied numbers, and the basis in washcoat if a field varies."""
    (parameters, feed, times), (physics, tolerances) = inputs, setting
    tolerance = tolerances[1] if varied else tolerances[0]
    basis, projected, curve, imbalance, error, cycles = grow(
        linear_problem(physics, parameters), feed, times, tolerance
    )
    evidence = {
        "error": error,
        "converged": error <= jnp.maximum(tolerance, tolerances[0] / 30),
        "imbalance": imbalance,
        "size": basis.size,
        "cycles": cycles,
    }
    numbers = [name for name in varied if not parameters[name].ndim]

    def slope(direction: Array) -> Projected:
        def along(step: Array) -> Linear:
            moved = {name: parameters[name] + step * direction[k] for k, name in enumerate(numbers)}
            return linear_problem(physics, parameters | moved)

        problem, change = jax.jvp(along, (0.0,), (1.0,))
        floats, _ = eqx.partition(change, eqx.is_inexact_array)
        return Projected.of(eqx.combine(floats, problem), basis)

    slopes = lax.map(slope, jnp.eye(len(numbers))) if numbers else None
    in_washcoat = None
    if len(numbers) < len(varied):
        in_washcoat = basis.vectors[:, physics.washcoat_cells].astype(float)
    return curve, evidence, projected, slopes, in_washcoat


@eqx.filter_custom_jvp
def _project(inputs: Inputs, setting: Setting) -> tuple[Array, Evidence]:
    return _project_with_slopes(inputs, setting, ())[:2]


@_project.def_jvp
def _project_jvp(primals: Any, tangents: Any) -> Any:
    (parameters, feed, times), (physics, _) = primals
    changes = {name: change for name, change in tangents[0][0].items() if change is not None}
    _, evidence, projected, slopes, in_washcoat = _project_with_slopes(*primals, tuple(changes))
    if slopes is None:
        change = jax.tree.map(jnp.zeros_like, projected)
    else:
        change = combine(jnp.stack([c for c in changes.values() if not c.ndim]), slopes)
    if in_washcoat is not None:
        extra = physics.reactivity(parameters | {"activity": changes["activity"]})[
            physics.washcoat_cells
        ]
        change = change._replace(stiffness=change.stiffness + (in_washcoat * extra) @ in_washcoat.T)
    curve, slope = eqx.filter_jvp(
        lambda p, feed, times: p.sized(evidence["size"], lambda q: q.curve(feed, times)[0]),
        (projected, feed, times),
        (change, *tangents[0][1:]),
    )
    return (curve, evidence), (slope, dict.fromkeys(evidence))
