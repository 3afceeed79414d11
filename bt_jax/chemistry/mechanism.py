"""A chemistry with its names bound: rate laws on numbered species, and their scales."""

import hashlib
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bt_jax.chemistry.description import Chemistry, Programme
from bt_jax.chemistry.rates import NOTHING, RateLaw, is_linear, may_reverse
from bt_jax.core.errors import InputError
from bt_jax.core.feed import Feed
from bt_jax.core.formulas import Formula, Formulas
from bt_jax.core.parameters import POSITIVE, Limits, Parameters, limits_of
from bt_jax.core.solution import SMALLEST_CURVE

SURFACE = "inert surface"

_RELEASED = SMALLEST_CURVE
"""The scale of what only a store gives off, over the store's: it leaves over many passages."""


@dataclass(frozen=True)
class Bound:
    """A formula as a `Rate`. With an `exchange`, the rate at which `stored` nears it."""

    formula: Formula
    species: tuple[str, ...]
    exchange: str = ""
    stored: str = ""

    def __call__(self, *arguments: Any) -> Array:
        values = arguments[-1] | dict(zip(self.species, arguments, strict=False))
        found = self.formula(values)
        return values[self.exchange] * (found - values[self.stored]) if self.exchange else found


class Store(NamedTuple):
    """An isotherm. `holder` numbers the species that keeps its amount, if that lags."""

    species: int
    loading: Bound
    place: str
    holder: int | None


class Mechanism(eqx.Module):
    """Species are numbered: the mobile ones, the immobile ones, then the amounts that lag.

    Attributes:
        homes: The place of each species that is not mobile.
        laws, places: The reactions, then the exchanges; and where each runs.
        retarding: The isotherms at equilibrium that only add to a species' capacity.
        formulas: With each species' feed, diffusivity and start, and each programme's start.
        shapes: Each mobile species' own feed, or None; then the programmes.
        bounded: For each mobile species, whether nothing can lift it above its feed and start.
        clean: Whether the sample starts empty.
        reversible: Whether any rate may turn negative.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    homes: tuple[str, ...] = eqx.field(static=True)
    laws: tuple[RateLaw, ...] = eqx.field(static=True)
    places: tuple[str, ...] = eqx.field(static=True)
    stores: tuple[Store, ...] = eqx.field(static=True)
    retarding: tuple[Store, ...] = eqx.field(static=True)
    programmes: tuple[str, ...] = eqx.field(static=True)
    bounded: tuple[bool, ...] = eqx.field(static=True)
    clean: bool = eqx.field(static=True)
    reversible: bool = eqx.field(static=True)
    formulas: Formulas
    shapes: tuple[Feed | None, ...]

    @classmethod
    def of(
        cls, chemistry: Chemistry, stated: Parameters, physical: Mapping[str, Limits], usual: str
    ) -> tuple[Self, dict[str, Any]]:
        """With the parameters that have values. The model itself reads the `physical` ones, and
        `usual` is the place of what names none."""
        if both := chemistry.species.keys() & stated.keys():
            raise InputError(f"{min(both)} names both a species and a parameter. Rename one.")
        courses = {name: x.as_feed() for name, x in stated.items() if isinstance(x, Programme)}
        own, limits = _own_values(chemistry)
        starts = {name: course.initial for name, course in courses.items()}
        values, formulas = Formulas.split({**stated, **starts, **own}, {**physical, **limits})
        constants = {name: values.pop(name) for name in [*starts, *own] if name in values}
        for name, allowed in limits_of(constants, {**physical, **limits}).items():
            allowed.require(name, stated[name].values if name in courses else constants[name])
        formulas = replace(formulas, constants=jax.device_put(jax.tree.map(np.float64, constants)))

        fixed = {name: own.fixed_in for name, own in chemistry.species.items() if own.fixed_in}
        lagging = [k for k, each in enumerate(chemistry.isotherms) if each.exchange is not None]
        homes = fixed | {_stored(k): chemistry.isotherms[k].where or usual for k in lagging}
        names, known = (*chemistry.mobile, *homes), [*chemistry.species, *stated]
        read, parameters = {*physical, *own}, [*stated, *own]

        def bound(what: str, source: Any, place: str, named: Collection[str] = ()) -> Bound:
            formula = Formula.of(what, source)
            formula.require(what, known)
            read.update(set(formula.names) - set(names))
            for name in (*formula.names, *named):
                if usual and fixed.get(name, place) != place:
                    raise InputError(f"{name} is fixed in {fixed[name]}, but {what} is in {place}.")
            return Bound(formula, names)

        laws, places, stores = [], [], []
        for reaction in chemistry.reactions:
            made, place = reaction.stoichiometry(list(chemistry.species)), reaction.where or usual
            laws.append(
                (made, bound(f"the rate of {reaction.equation}", reaction.rate, place, made))
            )
            places.append(place)
        for k, isotherm in enumerate(chemistry.isotherms):
            place, holder = isotherm.where or usual, None
            loading = bound(f"the loading of {isotherm.species}", isotherm.loading, place)
            if k in lagging:
                holder, rate = (
                    names.index(_stored(k)),
                    Bound(loading.formula, names, _exchange(k), _stored(k)),
                )
                laws.append(({isotherm.species: -1.0, _stored(k): 1.0}, rate))
                places.append(place)
            stores.append(Store(names.index(isotherm.species), loading, place, holder))
        formulas.require_use(stated, read)
        fields = [name for name, x in values.items() if np.ndim(x)]
        formulas.require_apart(
            [*own, *itertools.filterfalse(may_be_field, physical)], fields, "a field"
        )
        steady = [
            n
            for n in [*own, *physical]
            if n.startswith("the feed") or n.endswith(("_capacity", "_permeability"))
        ]
        formulas.require_apart(steady, courses, "a programme")

        def retards(store: Store) -> bool:
            behind = formulas.behind(store.loading.formula.names)
            others = {*names, *fields, *courses} - {names[store.species]}
            plain = store.holder is None and not behind & others
            return plain and is_linear(store.loading, len(names), parameters)

        retarding = tuple(filter(retards, stores))
        numbered = tuple(_law(made, rate, parameters) for made, rate in laws)
        rising = {store.species for store in stores if store not in retarding}
        two_way = [may_reverse(law.rate, len(names), parameters) for law in numbered]
        for law, either in zip(numbered, two_way, strict=True):
            rising |= {
                k for k, made in enumerate(law.stoichiometry) if made > 0 or (made and either)
            }
        return cls(
            names=names,
            homes=tuple(homes.values()),
            laws=numbered,
            places=tuple(places),
            stores=tuple(store for store in stores if store not in retarding),
            retarding=retarding,
            programmes=tuple(courses),
            bounded=tuple(k not in rising for k in range(len(chemistry.mobile))),
            clean=all(each.initial == 0 for each in chemistry.species.values()),
            reversible=any(two_way),
            formulas=formulas,
            shapes=(
                *(chemistry.species[name].shape for name in chemistry.mobile),
                *courses.values(),
            ),
        ), values

    @property
    def mobile(self) -> int:
        return len(self.names) - len(self.homes)

    @property
    def equilibria(self) -> tuple[Store, ...]:
        return tuple(store for store in self.stores if store.holder is None)

    @property
    def reactions(self) -> int:
        """How many of the laws are reactions, on which the catalyst's activity acts."""
        return len(self.laws) - len(self.stores) + len(self.equilibria)

    @property
    def cyclic(self) -> bool:
        """Whether some species can turn into itself again, as in an equilibrium."""
        made = np.array([law.stoichiometry for law in self.laws]).reshape(-1, len(self.names))
        leads = np.eye(len(self.names), dtype=bool) | ((made < 0).T @ (made > 0))
        reach = np.linalg.matrix_power(leads, len(self.names))
        return self.reversible or (reach & reach.T).sum() > len(self.names)

    def is_linear(self, feed: Feed) -> bool:
        """Whether the curves respond linearly to the feed. A store may have no steady state."""
        varying = self.equilibria or self.programmes or (feed.steady_before and self.homes)
        return self.clean and not varying and all(law.linear for law in self.laws)

    def feed(self, usual: Feed) -> Feed:
        """The shapes of all feeds, and the programmes."""
        return Feed.stacked([usual if own is None else own for own in self.shapes])

    def full_feed(self) -> Feed:
        """A step for every species."""
        if self.programmes:
            name = self.programmes[0]
            raise InputError(f"{name} changes in time, so nothing is steady. Give it a value.")
        return Feed.stacked(self.mobile * [Feed.step()])

    def of_mobile(self, what: str, parameters: Parameters) -> Array:
        """The "feed" or the "diffusivity" of each mobile species."""
        return jnp.array([parameters[_own(what, name)] for name in self.names[: self.mobile]])

    def start(self, parameters: Parameters) -> Array:
        """Each species' amount at time 0. Any field among the parameters must be on the nodes."""
        c = [parameters.get(_own("initial amount", name), 0.0) for name in self.names]
        for species, loading, _, holder in self.stores:
            if holder is not None:
                held = loading(*(jnp.maximum(each, NOTHING) for each in c), parameters)
                c[holder] = jnp.where(c[species] > 0, held, 0)
        return jnp.stack(jnp.broadcast_arrays(*map(jnp.atleast_1d, c)))

    def scales(self, parameters: Parameters, shapes: Feed, depth: Array | float) -> Array:
        """A typical amount of each species: its feed or start, or else the most that can be made.

        What a surface holds compares with a layer of fluid of this `depth`.
        """
        values = lax.stop_gradient({name: jnp.max(x) for name, x in parameters.items()})
        peaks = abs(jnp.stack(shapes.bounds)).max(axis=0)[: self.mobile]
        fed = jnp.pad(self.of_mobile("feed", values) * peaks, (0, len(self.homes)))
        fixed = np.arange(len(self.names)) >= self.mobile
        unit = jnp.where(
            np.array(self.mobile * [False] + [h == SURFACE for h in self.homes]), depth, 1
        )
        made = np.array([law.stoichiometry for law in self.laws]).reshape(-1, len(self.names), 1)
        with np.errstate(all="ignore"):
            ratios = -made / made.swapaxes(1, 2)
        yields = np.where(ratios > 0, ratios, np.inf).min(axis=0, initial=np.inf)

        def spread(_: Any, known: Array) -> Array:
            offers = jnp.where(known > 0, yields * known, np.inf)
            from_fluid, from_stores = (
                jnp.where(own, offers, np.inf).min(1) for own in (~fixed, fixed)
            )
            least = jnp.where(
                from_fluid < np.inf, from_fluid, np.where(fixed, 1, _RELEASED) * from_stores
            )
            return jnp.where((known == 0) & (least < np.inf), least, known)

        known = lax.fori_loop(
            0, len(fed), spread, jnp.maximum(fed, self.start(values)[:, 0]) / unit
        )
        least = jnp.where(known > 0, known, np.inf).min()
        scales = unit * jnp.where(known > 0, known, jnp.where(least < np.inf, least, 1))
        for _, loading, _, holder in self.stores:
            if holder is not None:
                full = loading(*scales, values)
                scales = scales.at[holder].set(jnp.where(full > 0, full, scales[holder]))
        return lax.stop_gradient(scales)

    def require_sound(self, parameters: Parameters, scales: np.ndarray) -> None:
        """Refuse rates that are no numbers, and loadings that no sorbent has."""
        c = scales[:, None] * np.geomspace(SMALLEST_CURVE, 1, 5)
        values = {name: np.max(x) for name, x in parameters.items()}
        for law in self.laws[: self.reactions]:
            if not np.isfinite(law.rate(*c, values)).all():
                source = law.rate.formula  # type: ignore[attr-defined]
                raise InputError(
                    f"The rate {source} is not finite up to the feed's concentrations."
                )
        for species, loading, *_ in *self.stores, *self.retarding:
            without = np.where(np.arange(len(c))[:, None] == species, NOTHING, c)
            full, none = (np.asarray(loading(*each, values)) for each in (c, without))
            if not (np.isfinite(full) & (full >= 0) & (none <= SMALLEST_CURVE * full)).all():
                name = self.names[species]
                raise InputError(
                    f"The loading {loading.formula} must be 0 without {name}, and finite and not "
                    "negative with it."
                )

    @property
    def digest(self) -> str:
        """A hash of everything but the feeds' shapes."""
        laws = [(law.stoichiometry, law.rate.formula.digest) for law in self.laws]  # type: ignore[attr-defined]
        every = self.stores + self.retarding
        stores = [(s.species, s.loading.formula.digest, s.place, s.holder) for s in every]
        parts = self.names, self.homes, laws, self.places, stores, self.programmes
        return hashlib.sha256(repr((parts, self.formulas.digest)).encode()).hexdigest()[:12]


def _law(made: Mapping[str, float], rate: Bound, parameters: Collection[str]) -> RateLaw:
    """A rate that is linear, but goes on without a reactant, must stop there: its law is not."""
    names = rate.species
    reactants, products = ({name for name, n in made.items() if sign * n > 0} for sign in (-1, 1))
    read = set(rate.formula.names) & set(names) | {rate.stored} - {""}
    if may_reverse(rate, len(names), parameters):
        stops = len(reactants) == len(products) == 1 and read == reactants | products
    else:
        stops = not reactants or (len(reactants) == 1 and read == reactants)
    linear = stops and is_linear(rate, len(names), parameters)
    return RateLaw(tuple(made.get(name, 0.0) for name in names), rate, linear)


def may_be_field(name: str) -> bool:
    """Whether a parameter that a model reads itself may differ from voxel to voxel."""
    return name == "activity" or name.endswith("_permeability")


def _own(what: str, species: str) -> str:
    return f"the {what} of {species}"


def _stored(isotherm: int) -> str:
    return f"the amount in isotherm {isotherm + 1}"


def _exchange(isotherm: int) -> str:
    return f"the exchange of isotherm {isotherm + 1}"


def _own_values(chemistry: Chemistry) -> tuple[dict[str, Any], dict[str, Limits]]:
    """What a chemistry states beside the parameters, under names that no formula can read."""
    entries: dict[str, tuple[Any, Limits]] = {}
    for name, own in chemistry.species.items():
        entries[_own("feed", name)] = own.feed, Limits()
        entries[_own("initial amount", name)] = own.initial, Limits()
        if own.diffusivity is not None:
            entries[_own("diffusivity", name)] = own.diffusivity, POSITIVE
    for k, isotherm in enumerate(chemistry.isotherms):
        if isotherm.exchange is not None:
            entries[_exchange(k)] = isotherm.exchange, Limits()
    return {k: x for k, (x, _) in entries.items()}, {k: x for k, (_, x) in entries.items()}
