"""The pore-scale model: convection, diffusion and reaction in a voxel image."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bt_jax.chemistry.rates import RATES, Rate
from bt_jax.core.errors import InputError, unknown
from bt_jax.core.feed import Feed
from bt_jax.core.model import Model, Progress, require_x64, silent
from bt_jax.core.parameters import Limits, Parameters, Ranges
from bt_jax.core.solution import Solution, Status, raise_on_failure
from bt_jax.flow import Flow
from bt_jax.medium import Phase
from bt_jax.reduction.base import trial_points
from bt_jax.reduction.linear import reduce_linear
from bt_jax.reduction.nonlinear import reduce_nonlinear
from bt_jax.runtime.compiling import is_traced, jit
from bt_jax.runtime.threads import width_for
from bt_jax.solvers.projection.growth import TIGHTEST, overshoots
from bt_jax.solvers.projection.solution import project_through
from bt_jax.solvers.stepping.voxels import step_through
from bt_jax.transport.physics import LIMITS, Physics, defaults, in_si

METHODS = ("auto", "projection", "steps")

_ROUGH_CELL_PECLET = 200
"""Beyond this, a curve has more detail than a basis can hold, and time steps are the faster way."""

_BYTES_A_CELL = 2000  # in a solve, at most


class _Path(eqx.Module):
    """How a linear rate is solved."""

    steps: bool = eqx.field(static=True)
    automatic: bool = eqx.field(static=True)
    rough_slopes: bool = eqx.field(static=True, default=False)
    limited: bool = eqx.field(static=True, default=True)  # whether time steps use the limiter


class PoreModel(Model):
    """The breakthrough curve of a sample, from the concentration in each of its voxels.

    Args:
        flow: The sample with its velocities.
        parameters: `velocity` (superficial, m/s); `Pe` or `diffusivity`; with washcoat, `Da` or
            `rate_constant`, and `washcoat_diffusivity`; for the inhibited rate, `inhibition`.
            `washcoat_capacity` and `activity`, a factor on the rate that may have the image's
            shape, are 1 unless given. Other names go to a rate of your own.
        reaction: "linear", "inhibited", or a JAX function `f(c, parameters)` that acts on each
            concentration by itself.
        inlet: "flux" lets in the flow times the feed; "fixed" holds the inlet face at the feed.
        outlet: "flux" weights the last slice by its outflow; "area" takes its plain mean.
        tolerance: A bound on the curve's RMS error, relative to its own RMS or to 1e-4 of the feed,
            whichever is larger. The default is 1e-6 for the linear rate and 1e-4 otherwise.
        feed: A step unless given.
        method: For the linear rate, "projection" or "steps". With "auto" a concrete call takes time
            steps where convection is too strong for projection, and a traced call takes the way
            that suits the model's own `parameters`.
        max_steps: The most time steps that one curve may take.
    """

    parameters: dict[str, Array]
    physics: Physics
    feed: Feed
    tolerance: Array
    path: _Path
    reaction: str | Rate = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)
    sample: tuple[tuple[str, str], ...] = eqx.field(static=True)

    def __init__(
        self,
        flow: Flow,
        parameters: Parameters,
        *,
        reaction: str | Rate = "linear",
        inlet: str = "flux",
        outlet: str = "flux",
        tolerance: float | None = None,
        feed: Feed | None = None,
        method: str = "auto",
        max_steps: int = 4096,
    ) -> None:
        require_x64()
        if not callable(reaction):
            if reaction not in RATES:
                raise unknown("reaction", reaction, RATES)
            if strangers := [name for name in parameters if name not in LIMITS]:
                raise unknown("parameter", strangers[0], LIMITS)
            if reaction == "inhibited" and "inhibition" not in parameters:
                raise InputError("The inhibited rate needs a value for the parameter inhibition.")
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        if tolerance is None:
            tolerance = 1e-6 if reaction == "linear" else 1e-4
        if not TIGHTEST <= tolerance < 1:
            raise InputError(
                f"The tolerance must lie between {TIGHTEST:g} and 1, not {tolerance:g}."
            )
        washcoat = bool((flow.medium.phases == Phase.WASHCOAT).any())
        self.parameters = defaults(parameters, washcoat=washcoat) | dict(parameters)  # type: ignore[assignment]
        self.physics = Physics.of(flow, inlet, outlet)
        self.feed = Feed.step() if feed is None else feed
        self.tolerance = jax.device_put(np.float64(tolerance))
        self.reaction, self.max_steps = reaction, max_steps
        self.sample = ("medium", flow.medium.digest), ("flow", _digest(flow))
        self.parameters = jax.device_put(self.admit(self.parameters, [0.0])[0])
        automatic = reaction == "linear" and method == "auto"
        rough = automatic and bool(self.physics.cell_peclet(self.parameters) > _ROUGH_CELL_PECLET)
        self.path = _Path(
            steps=rough or reaction != "linear" or method == "steps", automatic=automatic
        )

    @property
    def limits(self) -> Mapping[str, Limits]:
        return {name: LIMITS.get(name, Limits(low=-np.inf)) for name in self.parameters}

    @property
    def identity(self) -> Mapping[str, str]:
        domain = self.physics.domain
        reaction = self.reaction
        if callable(reaction):  # known by its values, since every lambda has the same name
            probe = dict.fromkeys(self.parameters, jnp.array(0.7))
            rates = reaction(jnp.array([0.03, 0.4, 0.9]), probe)
            reaction = "a function through " + ", ".join(f"{rate:.6g}" for rate in rates.tolist())
        settings = {"reaction": reaction, "inlet": domain.inlet, "outlet": domain.outlet}
        if reaction == "linear" and not self.path.automatic:
            settings["method"] = "steps" if self.path.steps else "projection"
        return dict(self.sample) | settings | {"feed": self.feed.identity}

    @property
    def at_once(self) -> int:
        return width_for(_BYTES_A_CELL * self.physics.domain.grid.size)

    @property
    def rate(self) -> Rate:
        return self.reaction if callable(self.reaction) else RATES[self.reaction]

    def shape_of(self, name: str) -> tuple[int, ...]:
        return self.physics.domain.grid.shape if name == "activity" else ()

    def with_tolerance(self, tolerance: float) -> Self:
        return eqx.tree_at(
            lambda m: m.tolerance, self, jnp.minimum(self.tolerance, max(tolerance, TIGHTEST))
        )

    def with_rough_slopes(self) -> Self:
        return self._with_path(rough_slopes=True)

    def _with_path(self, **changes: bool) -> Self:
        return eqx.tree_at(lambda m: m.path, self, replace(self.path, **changes))

    def solve(self, parameters: Parameters, times: ArrayLike, *, throw: bool = True) -> Solution:
        if not self.path.automatic:
            return super().solve(parameters, times, throw=throw)
        peclet = self.physics.cell_peclet(self.admit(parameters, times)[0])
        if is_traced((self, parameters, times, peclet)):
            return super().solve(parameters, times, throw=throw)
        if float(peclet) <= _ROUGH_CELL_PECLET:
            solution = Model.solve(self._with_path(steps=False), parameters, times, throw=False)
            if (status := int(solution.status)) == Status.OK:
                return solution
            if status != Status.OVERSHOOT:
                # The same equations by other means: a tolerance must not decide which they are.
                central = self._with_path(steps=True, limited=False)
                solution = Model.solve(central, parameters, times, throw=throw)
                if not overshoots(solution.curve, self.feed, self.tolerance):
                    return solution
        return Model.solve(self._with_path(steps=True), parameters, times, throw=throw)

    def for_sweep(
        self, ranges: Ranges, times: ArrayLike, count: int, progress: Progress = silent
    ) -> Model:
        """A reduced model, where building and checking one takes fewer solves than `count`."""
        times = jnp.asarray(self.admit({}, times)[1])
        if not ranges or count < 10 + 10 * len(ranges):
            return self
        if self.reaction != "linear":
            return reduce_nonlinear(self, ranges, times, count // 2, progress)
        corners = (self.admit(point, times)[0] for point in trial_points(ranges, 0))
        rough = any(self.physics.cell_peclet(corner) > _ROUGH_CELL_PECLET for corner in corners)
        if rough if self.path.automatic else self.path.steps:  # the projection has no limiter
            return self
        return reduce_linear(self, ranges, times, count, progress)

    def in_si(self, parameters: Parameters) -> dict[str, Array]:
        """The `diffusivity` in m²/s and the `rate_constant` in 1/s at these parameters."""
        return in_si(self.parameters | dict(parameters), self.physics.length)

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        if self.path.steps:
            return self.stepped(parameters, times)[0]
        return project_through(
            self.physics, parameters, self.feed, times, self.tolerance, self.path.rough_slopes
        )

    def fields(self, parameters: Parameters, times: ArrayLike) -> Array:
        """The concentration in every voxel, (times, *image shape).

        It is NaN wherever the solute cannot go: in inert voxels and in sealed pores.
        """
        full, moments = self.admit(parameters, times)
        solution, fields = self.stepped(full, moments, moments)
        raise_on_failure(solution.status, parameters)
        sound = self.admits(full, moments) & (solution.status == Status.OK)
        return self.physics.domain.grid.scatter(fields * jnp.where(sound, 1, jnp.nan), jnp.nan)

    @jit
    def stepped(
        self, parameters: dict[str, Array], times: Array, moments: Array | None = None
    ) -> tuple[Solution, Array]:
        """The time-stepper's curve and its (moments, cells) fields, for admitted arguments."""
        unit, feed = self.physics.residence_time(parameters), self.feed
        return step_through(
            self.physics.operator(parameters),
            self.rate,
            parameters,
            Feed(feed.knots / unit, feed.values, feed.slopes * unit, feed.initial),
            times / unit,
            self.tolerance,
            self.max_steps,
            None if moments is None else moments / unit,
            limited=self.path.limited,
        )


def _digest(flow: Flow) -> str:
    """Tells flows apart by their mean squares, to fewer digits than solves on two devices share."""
    squares = ", ".join(f"{np.mean(faces**2):.3f}" for faces in flow.velocities)
    return f"mean square velocities {squares}"
