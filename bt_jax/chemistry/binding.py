"""From a chemistry as stated to its `Mechanism`: names are bound, checked and classified."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bt_jax.chemistry.description import Chemistry, Programme
from bt_jax.chemistry.mechanism import Bound, Mechanism, Store, own_name
from bt_jax.chemistry.rates import RateLaw, is_linear, may_reverse
from bt_jax.core.errors import InputError
from bt_jax.core.feed import Feed
from bt_jax.core.formulas import Formula, Formulas
from bt_jax.core.parameters import POSITIVE, Limits, Parameters, limits_of


def mechanism_of(
    chemistry: Chemistry, stated: Parameters, physical: Mapping[str, Limits], usual: str
) -> tuple[Mechanism, dict[str, Any]]:
    """With the parameters that have values. The model itself reads the `physical` ones, and
    `usual` is the place of what names none."""
    if both := chemistry.species.keys() & stated.keys():
        raise InputError(f"{min(both)} names both a species and a parameter. Rename one.")
    values, formulas, courses, own = _values(chemistry, stated, physical)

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
        laws.append((made, bound(f"the rate of {reaction.equation}", reaction.rate, place, made)))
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
        rising |= {k for k, made in enumerate(law.stoichiometry) if made > 0 or (made and either)}
    return Mechanism(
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


def _values(
    chemistry: Chemistry, stated: Parameters, physical: Mapping[str, Limits]
) -> tuple[dict[str, Any], Formulas, dict[str, Feed], list[str]]:
    """The parameters that have values, the formulas, the programmes, and the chemistry's names."""
    courses = {name: x.as_feed() for name, x in stated.items() if isinstance(x, Programme)}
    own, limits = _own_values(chemistry)
    starts = {name: course.initial for name, course in courses.items()}
    values, formulas = Formulas.split({**stated, **starts, **own}, {**physical, **limits})
    constants = {name: values.pop(name) for name in [*starts, *own] if name in values}
    for name, allowed in limits_of(constants, {**physical, **limits}).items():
        allowed.require(name, stated[name].values if name in courses else constants[name])
    formulas = replace(formulas, constants=jax.device_put(jax.tree.map(np.float64, constants)))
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
    return values, formulas, courses, list(own)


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


def _stored(isotherm: int) -> str:
    return f"the amount in isotherm {isotherm + 1}"


def _exchange(isotherm: int) -> str:
    return f"the exchange of isotherm {isotherm + 1}"


def _own_values(chemistry: Chemistry) -> tuple[dict[str, Any], dict[str, Limits]]:
    """What a chemistry states beside the parameters, and its limits."""
    entries: dict[str, tuple[Any, Limits]] = {}
    for name, own in chemistry.species.items():
        entries[own_name("feed", name)] = own.feed, Limits()
        entries[own_name("initial amount", name)] = own.initial, Limits()
        if own.diffusivity is not None:
            entries[own_name("diffusivity", name)] = own.diffusivity, POSITIVE
    for k, isotherm in enumerate(chemistry.isotherms):
        if isotherm.exchange is not None:
            entries[_exchange(k)] = isotherm.exchange, Limits()
    return {k: x for k, (x, _) in entries.items()}, {k: x for k, (_, x) in entries.items()}
