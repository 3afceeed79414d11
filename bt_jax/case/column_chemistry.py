"""A scan's chemistry as that of a column, where amounts are for each m³ of moving fluid."""

import re
from typing import Any

import numpy as np

from bt_jax.case.chemistry import ReactionTable, SpeciesTable
from bt_jax.case.parameters import ProgrammeTable, is_field
from bt_jax.case.study import Case
from bt_jax.core.errors import InputError
from bt_jax.core.formulas import Formula
from bt_jax.inverse.upscaling import Bed, Free
from bt_jax.medium import Phase

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")
_EFFECTIVENESS = 1e-6, 0.5, 1e3  # an inhibited rate is faster where the catalyst starves
_OWN = re.compile(r"dispersion|superficial_velocity|effectiveness_\d+|exchange_of_\w+")


def column_chemistry(case: Case, bed: Bed) -> tuple[dict[str, Any], Free]:
    """The tables of the column, and the parameters in them that remain to be fitted.

    Each rate is the scan's, times its place's share and an effectiveness. What the still fluid and
    the materials hold of a species follows the moving fluid at one rate of exchange.
    """
    tables = case.tables
    stated = dict(tables.names.stated)
    species, reactions = tables.species, tables.reactions
    if not species:
        species, reactions = _inhibited(case, stated)
    renamed = {"velocity": "superficial_velocity"} | {
        name: f"({name} / {bed.shares[own.fixed_in] or 1.0!r})"
        for name, own in species.items()
        if own.fixed_in
    }
    needed: dict[str, Any] = {}

    def carried(value: Any) -> Any:
        """A value in the column's names, with the parameters that it reads noted as needed."""
        if not isinstance(value, str):
            return value
        for name in stated.keys() & Formula(value).names:
            if is_field(stated[name]):
                raise InputError(
                    f"A column has no voxels for the field {name}. Give it one value with --set, "
                    "or state the field as `activity`."
                )
            if renamed.get(name, name) not in needed:
                needed[renamed.get(name, name)] = carried(stated[name])
        return _NAME.sub(lambda found: renamed.get(found[0], found[0]), value)

    def scaled(value: float | str, place: str | None) -> str:
        return f"{bed.shares[place or 'washcoat']!r} * ({carried(value)})"

    free: Free = {"dispersion": bed.dispersions}
    column: dict[str, Any] = {"species": {}, "reactions": [], "isotherms": []}
    for name, own in species.items():
        entry = own.model_dump(exclude_unset=True, exclude={"diffusivity"})
        entry = {key: x if key == "fixed_in" else carried(x) for key, x in entry.items()}
        if own.fixed_in and own.initial:
            entry["initial"] = scaled(own.initial, own.fixed_in)
        column["species"][name] = entry
    for k, reaction in enumerate(reactions, start=1):
        free[factor := f"effectiveness_{k}"] = _EFFECTIVENESS
        rate = f"{factor} * {scaled(reaction.rate, reaction.where)}"
        column["reactions"].append({"equation": reaction.equation, "rate": rate})
    stores = {
        name: [f"{bed.retardation - 1!r} * {name}"] * (bed.retardation > 1)
        for name, own in species.items()
        if not own.fixed_in
    }
    for each in tables.isotherms:
        loading = scaled(each.loading, each.where)
        if each.exchange is None:
            stores[each.species].append(loading)
        else:
            entry = {"loading": loading, "exchange": carried(each.exchange)}
            column["isotherms"].append({"species": each.species, **entry})
    for name, loadings in stores.items():
        if loadings:
            free[rate := f"exchange_of_{name}"] = bed.exchanges
            entry = {"loading": " + ".join(loadings), "exchange": rate}
            column["isotherms"].append({"species": name, **entry})
    if is_field(stated.get("activity")):
        needed["activity"] = _mean_activity(case)
    elif "activity" in stated:
        carried("activity")
    if taken := [name for name in (*stated, *species) if _OWN.fullmatch(name)]:
        raise InputError(f"The column needs the name {taken[0]}. Rename that in {case.path}.")
    column["parameters"] = {"velocity": bed.velocity} | {
        name: x.model_dump(exclude_unset=True) if isinstance(x, ProgrammeTable) else x
        for name, x in needed.items()
    }
    return {key: table for key, table in column.items() if table}, free


def _inhibited(case: Case, stated: dict[str, Any]) -> tuple[dict[str, Any], list[ReactionTable]]:
    """The one solute as a species `c` with a feed of 1. Its rate constants join the `stated`."""
    model = case.model
    values = {**model.formulas(model.parameters), **model.in_si({})}
    places = {"rate_constant": "washcoat", "surface_rate_constant": "inert surface"}
    places |= {f"{name}_rate_constant": name for name in case.medium.materials[1:]}
    constants = {name: float(values[name]) for name in places if values.get(name, 0)}
    stated |= constants
    reactions = [
        ReactionTable(equation="c ->", where=places[k], rate=f"{k} * c / (1 + inhibition * c)**2")
        for k in constants
    ]
    return {"c": SpeciesTable(feed=1.0)}, reactions


def _mean_activity(case: Case) -> float:
    """Over the porous materials, or without any over the inert solid."""
    phases = case.medium.phases
    porous = phases >= Phase.WASHCOAT
    solid = porous if porous.any() else phases == phases.max()
    return float(np.asarray(case.model.parameters["activity"])[solid].mean())
