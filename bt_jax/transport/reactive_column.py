"""Any chemistry in a column, on a grid that is refined until the curves meet their tolerance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from bt_jax.chemistry.description import Chemistry
from bt_jax.chemistry.mechanism import Mechanism
from bt_jax.core import sizes
from bt_jax.core.errors import InputError, unknown
from bt_jax.core.feed import Feed
from bt_jax.core.formulas import Formulas
from bt_jax.core.model import Model
from bt_jax.core.parameters import POSITIVE, Limits, Parameters, limits_of, require_x64
from bt_jax.core.solution import LEAST_ERROR, Solution, Status, distance, raise_on_failure
from bt_jax.runtime.compiling import is_outermost, is_traced
from bt_jax.runtime.threads import width_for
from bt_jax.solvers.equations import TIGHTEST, require_tolerance
from bt_jax.solvers.stepping.solver import TimeSteps
from bt_jax.transport.elements import ColumnMixture

LIMITS = {"velocity": POSITIVE, "dispersion": POSITIVE, "activity": Limits()}

ROOMS = 32, 128, 512, 2048, 8192
"""The most elements of each compiled program. Padding costs time, and each program a compilation."""

_FEWEST = 8
_IN_TIME = 1 / 3  # of the tolerance, for the time steps
_STEPS, _STEPS_AN_ELEMENT = 4096, 16  # a shock takes a few steps to cross an element
_SHOCK_PECLET = 16  # of an element that resolves a shock


class ReactiveColumn(Model):
    """Species in a column with a flux inlet, read at `length`, in any consistent units.

    Amounts and rates are for each unit volume of moving fluid.

    Args:
        length: Where the curves are read.
        chemistry: Without `where` and `diffusivity`.
        parameters: `velocity` (in the pores) and `dispersion`, and whatever formulas read.
            `activity` is a factor on all reactions. An array is a value for each of equal zones
            along the column, and a `Programme` changes in time.
        end: "open" goes on for ever; "closed" ends at `length`, with Danckwerts conditions.
        concentration: "flux" for the effluent; "resident" for a probe.
        feed: The shape of the feeds; a step unless given.
        tolerance: As for `PoreModel`, but it covers the grid too.
    """

    parameters: dict[str, Array]
    equations: ColumnMixture
    feed: Feed
    tolerance: Array

    def __init__(
        self,
        length: float,
        chemistry: Chemistry,
        parameters: Parameters,
        *,
        end: Literal["open", "closed"] = "open",
        concentration: Literal["flux", "resident"] = "flux",
        feed: Feed | None = None,
        tolerance: float = 1e-3,
    ) -> None:
        require_x64()
        require_tolerance(tolerance)
        POSITIVE.require("length", length)
        if end not in ("open", "closed"):
            raise unknown("end", end, ("open", "closed"))
        if concentration not in ("flux", "resident"):
            raise unknown("concentration", concentration, ("flux", "resident"))
        for name, own in chemistry.species.items():
            if own.diffusivity is not None:
                raise InputError(f"A column has one `dispersion`. Leave out {name}'s diffusivity.")
        if any(each.where for each in (*chemistry.reactions, *chemistry.isotherms)):
            raise InputError("A column has no `where`: amounts are for each m³ of moving fluid.")
        if missing := [name for name in ("velocity", "dispersion") if name not in parameters]:
            raise InputError(f"Give a value for {missing[0]} among the parameters.")
        mechanism, values = Mechanism.of(chemistry, {"activity": 1.0, **parameters}, LIMITS, "")
        zones = math.lcm(*map(np.size, values.values()))
        sizes.ZONES.require(zones)
        self.parameters, self.feed = values, mechanism.feed(feed or Feed.step())
        self.tolerance, metres = jax.device_put([np.float64(tolerance), np.float64(length)])
        kinds = end == "closed", concentration == "resident"
        self.equations = ColumnMixture(mechanism, metres, jnp.array(0), ROOMS[0], zones, *kinds)
        self.parameters = jax.device_put(self.admit(values, [0.0])[0])
        self.equations = self.alternatives({})[0].equations
        self.equations.require_sound(self.parameters, self.feed)

    @property
    def length(self) -> Array:
        return self.equations.length

    @property
    def limits(self) -> Mapping[str, Limits]:
        return limits_of(self.parameters, LIMITS)

    @property
    def formulas(self) -> Formulas:
        return self.equations.formulas

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.equations.outputs

    @property
    def at_once(self) -> int:
        return width_for()

    @property
    def identity(self) -> Mapping[str, str]:
        return {
            "model": f"{'closed' if self.equations.closed else 'open'} column with species",
            "length": f"{self.length:.12g}",
            "concentration": "resident" if self.equations.resident else "flux",
            "chemistry": self.equations.mechanism.digest,
            "feed": self.feed.identity,
        }

    def scales(self, parameters: Parameters) -> Array:
        values = self.admit(parameters, [0.0])[0]
        return self.equations.scales_at(values, self.feed)[: len(self.outputs)]

    def shape_of(self, name: str) -> tuple[int, ...]:
        own = np.size(self.parameters[name])
        return (own,) if np.ndim(self.parameters[name]) else ()

    def with_tolerance(self, tolerance: float) -> Self:
        return self.replaced(tolerance=jnp.minimum(self.tolerance, max(tolerance, TIGHTEST)))

    def with_feed(self, feed: Feed) -> Self:
        return self.replaced(feed=self.equations.mechanism.feed(feed))

    def with_length(self, length: float) -> Self:
        """This column, read elsewhere."""
        return self.replaced(equations=replace(self.equations, length=jnp.asarray(length, float)))

    def alternatives(self, parameters: Parameters) -> Sequence[Self]:
        """With room for ever more elements, from what the Péclet number suggests."""
        values = jax.device_get(self.formulas(self.admit(parameters, [0.0])[0]))
        likely = self._likely(values, np, *jax.device_get((self.length, self.tolerance)))
        rooms = [room for room in ROOMS if room >= min(likely, ROOMS[-1])]
        return [self.replaced(equations=replace(self.equations, room=room)) for room in rooms]

    def solve(self, parameters: Parameters, times: ArrayLike, *, throw: bool = True) -> Solution:
        if is_outermost((self, parameters, times)):
            solution = self._with_room(parameters, times)[1]
            if throw:
                raise_on_failure(solution.status, parameters)
            return solution
        model = self
        if not is_traced((self, times)):  # a traced call has the room that the stated values need
            with jax.core.eval_context():
                model = self._with_room({}, times)[0]
        return Model.solve(model, parameters, times, throw=throw)

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        equations, feed = self.equations.scaled(parameters, self.feed)
        likely = self._likely(parameters, jnp, self.length, self.tolerance)
        first = jnp.clip(2 ** jnp.ceil(jnp.log2(likely) - 1), _FEWEST, equations.room // 2)
        steps = TimeSteps(_IN_TIME * self.tolerance, _STEPS + _STEPS_AN_ELEMENT * equations.room)
        grid = replace(equations, elements=lax.stop_gradient(first).astype(int))
        solution = _refined(
            (parameters, feed, times), lax.stop_gradient((grid, steps, self.tolerance))
        )
        return equations.reported(solution, feed)

    def _with_room(self, parameters: Parameters, times: ArrayLike) -> tuple[Self, Solution]:
        for model in self.alternatives(parameters):
            solution = Model.solve(model, parameters, times, throw=False)
            if int(solution.status) != Status.GRID_TOO_COARSE:
                break
        return model, solution

    def _likely(self, values: Parameters, xp: Any, length: Any, tolerance: Any) -> Any:
        """About how many elements will do. A front spreads as √Pe, unless an isotherm sharpens it."""
        peclet = values["velocity"] * length / values["dispersion"]
        likely = 0.2 * xp.sqrt(peclet) * tolerance**-0.2
        if self.equations.mechanism.equilibria:
            likely = xp.maximum(likely, xp.minimum(peclet / _SHOCK_PECLET, 0.3 / tolerance))
        return xp.maximum(likely, 3 * self.equations.zones)


Inputs = tuple[dict[str, Array], Feed, Array]
Setting = tuple[ColumnMixture, TimeSteps, Array]


class _Refinement(NamedTuple):
    elements: Array
    solution: Solution


@eqx.filter_custom_jvp
def _refined(inputs: Inputs, setting: Setting) -> Solution:
    """Double the elements until the curves change by less than the tolerance.

    Even a shock converges to first order, so that change bounds the finer grid's error.
    """
    equations, steps, tolerance = setting

    def doubled(last: _Refinement) -> _Refinement:
        found = steps.solve(replace(equations, elements=last.elements), *inputs)
        change = jnp.nan_to_num(distance(found.curve, last.solution.curve).max(), nan=np.inf)
        counts = {k: x + last.solution.counts[k] for k, x in found.counts.items() if k != "cycles"}
        coarse = (found.status == Status.OK) & (change > tolerance)
        return _Refinement(
            2 * last.elements,
            Solution(
                found.curve,
                jnp.where(coarse, Status.GRID_TOO_COARSE, found.status),
                jnp.maximum(change, 2 * LEAST_ERROR * tolerance),
                counts | {"elements": last.elements},
                found.mass_balance_error,
            ),
        )

    def unfinished(last: _Refinement) -> Array:
        return (last.solution.status == Status.GRID_TOO_COARSE) & (last.elements <= equations.room)

    curve = jnp.full((len(equations.outputs), len(inputs[2])), jnp.nan)
    counts = dict.fromkeys(("steps", "rejected", "elements"), jnp.array(0))
    none = Solution(
        curve, jnp.array(int(Status.GRID_TOO_COARSE)), jnp.zeros(()), counts, jnp.zeros(())
    )
    return lax.while_loop(unfinished, doubled, _Refinement(equations.elements, none)).solution


@_refined.def_jvp
def _refined_jvp(primals: tuple[Inputs, Setting], tangents: Any) -> tuple[Solution, Solution]:
    """The derivative on the grid that was found."""
    inputs, (equations, steps, _) = primals
    solution = _refined(*lax.stop_gradient(primals))
    grid = replace(equations, elements=solution.counts["elements"])
    _, slope = eqx.filter_jvp(lambda own: steps.solve(grid, *own).curve, (inputs,), (tangents[0],))
    none = jax.tree.map(lambda x: None, solution)
    return solution, replace(none, curve=slope)
