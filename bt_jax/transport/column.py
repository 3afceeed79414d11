"""One-dimensional column models, for curves measured without a scan."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from bt_jax.core import sizes
from bt_jax.core.errors import InputError, unknown
from bt_jax.core.feed import Feed
from bt_jax.core.model import Model
from bt_jax.core.parameters import Limits, Parameters
from bt_jax.core.solution import Solution, Status

_POSITIVE = Limits(open_low=True)
_EQUILIBRIUM = {
    "velocity": _POSITIVE,
    "dispersion": _POSITIVE,
    "retardation": _POSITIVE,
    "decay": Limits(),
}
LIMITS = {
    "equilibrium": _EQUILIBRIUM,
    "two-region": _EQUILIBRIUM | {"beta": Limits(high=1.0, open_low=True), "omega": Limits()},
}
_TERMS = 256  # resolves fronts up to a Péclet number of about 30,000
_DAMPING = 23.0  # aliasing is exp(-23); rounding errors grow by exp(23 / 2)
_LONG_AGO = 10  # a ramp this many of its lengths ago is inverted whole; sooner, a digit may cancel
_TIMES_AT_ONCE = 1024  # their terms take 4 MB, and are recomputed for a gradient


class ColumnModel(Model):
    """A semi-infinite column with a flux inlet, read at `length`, in any consistent units.

        β R ∂c/∂t = D ∂²c/∂x² − v ∂c/∂x − ω (v/L)(c − s) − μ c
        (1 − β) R ∂s/∂t = ω (v/L)(c − s)

    The parameters are `velocity` v, `dispersion` D, `retardation` R (1 if left out) and `decay` μ
    (0 if left out). The two-region model adds `beta` and `omega`; the equilibrium one has β = 1.
    `concentration` is "resident" for c, or "flux" for c − (D/v) ∂c/∂x.
    """

    length: Array
    parameters: dict[str, Array]
    feed: Feed
    model: str = eqx.field(static=True)
    concentration: str = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)

    def __init__(
        self,
        length: float,
        parameters: Parameters | None = None,
        *,
        model: Literal["equilibrium", "two-region"] = "equilibrium",
        concentration: Literal["flux", "resident"] = "flux",
        feed: Feed | None = None,
        tolerance: float = 1e-6,
    ) -> None:
        if model not in LIMITS:
            raise unknown("column model", model, LIMITS)
        if concentration not in ("flux", "resident"):
            raise unknown("concentration", concentration, ("flux", "resident"))
        if not 0 < length < np.inf:
            raise InputError(f"A column needs a positive length, not {length}.")
        self.feed = feed or Feed.step()
        self.length = jnp.asarray(length, dtype=float)
        self.model, self.concentration, self.tolerance = model, concentration, tolerance
        stated = {"retardation": 1.0, "decay": 0.0, **(parameters or {})}
        if strange := [name for name in stated if name not in self.limits]:
            raise unknown(f"parameter of the {model} model", strange[0], self.limits)
        self.parameters = dict.fromkeys(self.limits, jnp.ones(()))  # a call may give the rest
        checked, _ = self.admit(stated, [0.0])
        self.parameters = {name: jnp.asarray(checked[name]) for name in stated}

    @property
    def limits(self) -> Mapping[str, Limits]:
        return LIMITS[self.model]

    @property
    def identity(self) -> Mapping[str, str]:
        return {
            "model": f"{self.model} column",
            "length": f"{self.length:.12g}",
            "concentration": self.concentration,
            "feed": self.feed.identity,
        }

    def evaluate(self, parameters: dict[str, Array], times: Array) -> Solution:
        feed = self.feed
        sizes.COLUMN_PAIRS.require(times.size * feed.knots.size)
        lengths = jnp.diff(feed.knots, append=feed.knots[-1])
        pieces = _Piece(feed.knots, lengths, feed.slopes)
        earlier = jax.tree.map(lambda x: jnp.roll(x, 1), pieces)  # the last one is level
        steady = self._transfer(parameters, jnp.zeros(()), steady=True)

        @jax.checkpoint
        def response(time: Array, jump: Array, starting: _Piece, ending: _Piece) -> Array:
            def transform(s: Array) -> Array:
                bend = starting.opening(time, s) + ending.closing(time)
                return self._transfer(parameters, s) * (jump + bend / s) / s

            return _invert(transform, time - starting.start)

        def add_knot(total: Array, knot: tuple[Array, _Piece, _Piece]) -> tuple[Array, None]:
            added = jax.lax.map(lambda t: response(t, *knot), times, batch_size=_TIMES_AT_ONCE)
            return total + added, None

        before = jnp.full((times.size, 2), feed.initial * steady)
        both, _ = jax.lax.scan(add_knot, before, (feed.jumps, pieces, earlier))
        curve, cruder = both.T
        floor = 1e-3  # of the feed; rounding in the series is absolute
        size = jnp.sqrt(jnp.maximum(jnp.mean(curve**2), floor**2))
        truncation = jnp.sqrt(jnp.mean((curve - cruder) ** 2)) / size
        status = jnp.where(truncation <= self.tolerance, Status.OK, Status.NOT_CONVERGED)
        # Both sums alias alike, by the curve at three times the time.
        error = truncation + np.exp(-_DAMPING) * jnp.abs(jnp.stack(feed.bounds)).max() / size
        return Solution(curve, status, jax.lax.stop_gradient(error))

    def _transfer(self, parameters: dict[str, Array], s: Array, steady: bool = False) -> Array:
        """The Laplace transform of the curve over that of the feed."""
        v, retardation = parameters["velocity"], parameters["retardation"]
        beta = parameters.get("beta", 1.0)
        uptake = beta * retardation * s + parameters["decay"]
        if self.model == "two-region" and not steady:
            exchange, storage = parameters["omega"] * v / self.length, (1 - beta) * retardation * s
            in_series = exchange + storage
            uptake += exchange * storage / jnp.where(in_series == 0, 1.0, in_series)
        speed = (v + jnp.sqrt(v**2 + 4 * parameters["dispersion"] * uptake)) / 2
        flux = jnp.exp(-uptake * self.length / speed)
        return flux if self.concentration == "flux" else flux * v / speed


class _Piece(NamedTuple):
    """A straight piece of the feed: an endless ramp from its start, less another from its end.

    Their responses grow with time and all but cancel, so long after it they are taken as one.
    """

    start: Array
    length: Array
    slope: Array

    def opening(self, time: Array, s: Array) -> Array:
        """s² times the Laplace transform of what is counted from the start."""
        return self.slope * jnp.where(self._long_before(time), -jnp.expm1(-s * self.length), 1)

    def closing(self, time: Array) -> Array:
        """The same for what is counted from the end."""
        return jnp.where(self._long_before(time), 0, -self.slope)

    def _long_before(self, time: Array) -> Array:
        return time - self.start > _LONG_AGO * self.length


def _invert(transform: Callable[[Array], Array], time: Array) -> Array:
    """The inverse Laplace transform at `time` (0 up to time 0), beside a cruder value.

    The trapezoidal rule on a vertical line gives an alternating series, which is summed by Euler's
    averaging. Unlike contours that bend left, the line never meets the growth of a sharp front.
    """
    k = np.arange(_TERMS)
    tapers = [
        scipy.special.bdtrc(np.clip(k - n // 2 - 1, -1, n // 2), n // 2, 0.5)
        for n in (_TERMS, _TERMS - 24)
    ]
    weights = np.exp(_DAMPING / 2) * np.where(k, (-1.0) ** k, 0.5) * np.array(tapers)
    t = jnp.where(time > 0, time, 1.0)
    terms = transform(jnp.asarray(_DAMPING / 2 + 1j * np.pi * k) / t).real
    return jnp.where(time > 0, terms @ weights.T / t, 0)
