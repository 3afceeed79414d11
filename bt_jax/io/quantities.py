"""Read quantities that keep their units from a measured table: species, ramps, steady results."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bt_jax.core.errors import InputError, unknown
from bt_jax.core.units import parse_unit, registry
from bt_jax.io import headings as says
from bt_jax.io.cells import numbers
from bt_jax.io.headings import SIGNALS, Stated
from bt_jax.io.layout import Layout
from bt_jax.io.tables import MeasuredCurve, Reader

_MOLAR = "mol/m³"
_KINDS = ("conversion", "outlet")
_CONVERSION = re.compile(says.WORD % r"conv|convers\w*|converted|umsatz|(?-i:^X(?:[A-Z]\w*)?)|^x$")
_FRACTION = re.compile(r"^[xy](?:[_ (]|[A-Z])|(?i:fraction)")
_FORMULA = re.compile(r"[A-Z][a-z]?\d|[A-Z]{2}")
_SYMBOLS = {"temperature": r"(?-i:^T)|temp\w*", "velocity": r"(?-i:^[uUv])|vel\w*"}
# What a parameter of unknown dimension may be given in, without brackets around the unit.
_COMMON = ("", "K", "m/s", "Pa", "mol/L", "s", "1/s", "m", "m**2/s", "L/s", "J/mol")
_MOST_CONVERSION = 1.5  # as a share, with any noise; what is larger counts in per cent


def read_series(path: str | Path, column: str | int, unit: str, **options: Any) -> MeasuredCurve:
    """Read one column against time, such as a ramp of temperature.

    Args:
        path: The file.
        column: Its heading, or its position from 1.
        unit: That of the result, and of a column that states none.
        options: As for `read_curve`.
    """
    with (reader := Reader(**options)).opened(path) as table:
        c = table.signal(column, [])
        stated = table.unit(c, _kinds(unit), re.compile(_word(table.names[c])), reader.value_unit)
        clocks = [i for i in table.clocks(reader.time_column) if i != c]
        curve = reader.series(table, table.axis(c, clocks), c, stated)
        values, how = _in_unit(curve.values, stated, unit, "value_unit")
        return curve.scaled(values, f"Values are {how}")


def read_curves(path: str | Path, names: Sequence[str], **options: Any) -> dict[str, MeasuredCurve]:
    """Read the outlet of each species that a table has a column for, in mol/m³.

    Args:
        path: The file.
        names: The species to look for in the headings.
        options: As for `read_curve`, with `columns` and `total_concentration`.
    """
    given, total = options.pop("columns", None), options.pop("total_concentration", None)
    with (reader := Reader(**options)).opened(path) as table:
        clocks = table.clocks(reader.time_column)
        free = [i for i, n in table.names.items() if "X" in names or not _CONVERSION.search(n)]
        found = _species(table, reader, names, given, [i for i in free if i not in clocks])
        curves = {}
        for name, c in found.items():
            stated = table.unit(c, SIGNALS, says.CONCENTRATION, reader.value_unit)
            curve = reader.series(table, table.axis(c, clocks), c, stated)
            curves[name] = _molar(reader, curve, table.names[c], stated, total)
        if unread := [table.label(i) for i in table.names if i not in [*found.values(), *clocks]]:
            next(iter(curves.values())).notes.append(f"Not read: {'; '.join(unread)}.")
        return curves


def read_steady(
    path: str | Path, against: str, unit: str | None, names: Sequence[str] = (), **options: Any
) -> tuple[str, dict[str, MeasuredCurve]]:
    """Read steady results: whether they are "conversion" or "outlet", and those of each species.

    The parameter's values stand in `times`, in the order of the rows. The results of one solute,
    and a conversion that names no species, have the key "".

    Args:
        path: The file.
        against: The parameter that differs between the rows.
        unit: For that parameter: "" for a plain number, None for SI base units.
        names: The species to look for in the headings.
        options: As for `read_curves`, with `holds`. Here `time_column` and `time_unit` are the
            parameter's column and unit.
    """
    given, total = options.pop("columns", None), options.pop("total_concentration", None)
    if (holds := options.pop("holds", None)) not in (None, *_KINDS):
        raise unknown("kind of result", holds, _KINDS)
    with (reader := Reader(**options)).opened(path) as table:
        t, scale = _abscissa(table, reader, against, unit)
        holds, found = _results(table, reader, t, names, given, holds)
        curves = {}
        for name, c in found.items():
            role = _CONVERSION if holds == "conversion" else says.CONCENTRATION
            stated = table.unit(c, SIGNALS, role, reader.value_unit)
            data = table.points(t, c)
            percent = {i: str(x.unit) == "percent" for i, x in ((t, scale), (c, stated))}
            points, values = numbers(data, percent, reader.decimal, table.delimiter == ",")
            points, how = _in_unit(points, scale, unit, "time_unit")
            notes = table.notes(data, t, c, f" {against} is {how}.")
            curve = MeasuredCurve(points, values, notes)
            if holds == "conversion":
                curves[name] = _conversion(curve, stated)
            elif name:
                curves[name] = _molar(reader, curve, table.names[c], stated, total)
            else:
                curves[name] = reader.shares(curve, table.names[c], stated)
        return holds, curves


def _word(name: str) -> str:
    return says.WORD % re.escape(name).replace("_", "[_ ]") if name else "(?!)"


def _kinds(unit: str) -> tuple[str, ...]:
    return (str(parse_unit(unit) or unit),)


def _is_bare(stated: Stated) -> bool:
    return stated.text in ("", "-", "–", "1", "as-is")


def _in_unit(values: np.ndarray, stated: Stated, unit: str | None, key: str) -> tuple[Any, str]:
    """Values in `unit`, or in SI base units; and how they were read."""
    if _is_bare(stated):
        return values, f"assumed to be in {unit or ('SI units' if unit is None else 'no unit')}"
    if stated.unit is None:
        wanted = f"a unit such as {unit}" if unit else "a unit that fits"
        raise InputError(f"{stated.text!r} is not {wanted}. Set `{key}`.")
    given = registry().Quantity(values, stated.unit)
    wanted = given.to_base_units() if unit is None else given.to(*_kinds(unit))
    return wanted.m, f"read as {stated.text!r}"


def _molar(reader: Reader, curve: MeasuredCurve, name: str, stated: Stated, total: Any) -> Any:
    """A curve under the heading `name` in mol/m³."""
    if reader.feed_concentration:
        raise InputError("species are read in mol/m³, so remove `feed_concentration`.")
    if re.search(r"gram|wt\W*%", f"{stated.unit} {stated.text}"):
        raise InputError(
            f"{name!r} is by mass, in {stated.text}. Divide it by the molar mass, and head it with "
            "a unit such as mmol/L."
        )
    if not stated.unit and (says.SHARE.search(name) and "/" in name):
        raise InputError(f"{name!r} is a share of the feed. Species are read in mol/m³.")
    fraction = _FRACTION.search(name) and stated.text in ("", "mol", "mole")
    if fraction or stated.text in ("-", "–", "1"):
        stated = says.placed("mol/mol", SIGNALS)
    if stated.unit and stated.unit.dimensionless and str(stated.unit) != "count":
        if total is None or not 0 < total < np.inf:
            raise InputError(
                f"{name!r} is a share of the fluid, in {stated.text}. Set `total_concentration` to "
                "the fluid's mol/m³, which is p/(RT) for a gas."
            )
        shares, how = _in_unit(curve.values, stated, "", "value_unit")
        return curve.scaled(total * shares, f"Values are {how} of {total:g} {_MOLAR}")
    values, how = _in_unit(
        curve.values, says.placed(stated.text, _kinds(_MOLAR)), _MOLAR, "value_unit"
    )
    return curve.scaled(values, f"Values are {how}")


def _conversion(curve: MeasuredCurve, stated: Stated) -> MeasuredCurve:
    most = abs(curve.values).max()
    values, how = _in_unit(curve.values, says.placed(stated.text, ("",)), "", "value_unit")
    if _is_bare(stated):
        whole, how = (100, "per cent") if most > _MOST_CONVERSION else (1, "shares")
        values, how = values / whole, f"assumed to be {how}"
    if abs(values).max() > _MOST_CONVERSION:
        raise InputError(f"{most:g} is too large for a conversion. Set `concentration_column`.")
    return curve.scaled(values, f"Conversions are {how}")


def _mentioned(heading: str, names: Sequence[str]) -> list[str]:
    """The species in a heading, in their own case or else in any that leaves no doubt."""
    text = unicodedata.normalize("NFKC", heading)
    text = re.sub(r"_(?=\d)", "", text)  # CO₂ and CO_2 are CO2
    condition = says.CONDITION.search(text)
    if condition and condition[0] not in names:
        return []
    units = r"[(\[]([^)\]]*)[)\]]|[^\W_]*(?:mol|g)[/_ ]\w+"
    text = re.sub(units, lambda found: f" {found[1]} " * (found[1] in names), text)
    text = re.sub(r"^[cCX][_ ](?=(?!out|in)\S)|^[cxyX](?=[A-Z])|(?<=[A-Z\d])out", " ", text)
    text += " " + " ".join(re.findall(r"\b([A-Z][a-z])\d\+", text))  # Ca2+ is Ca
    forms = {name: _word(re.sub(r"_(?=\d)", "", name)) for name in names}
    exact = [name for name in names if re.search(forms[name].removeprefix("(?i)"), text)]
    loose = [name for name in names if re.search(forms[name], text) and name != "C"]
    found = exact or loose
    return [name for name in found if not any(name in other != name for other in found)]


def _species(
    table: Layout, reader: Reader, names: Sequence[str], given: Mapping | None, free: list[int]
) -> dict[str, int]:
    """The column among `free` of each species that has one."""
    given = dict(given or {})
    if reader.concentration_column is not None:
        if len(names) != 1:
            raise InputError("with several species, set `columns` and no `concentration_column`.")
        given.setdefault(names[0], reader.concentration_column)
    if odd := [name for name in given if name not in names]:
        raise unknown("species", odd[0], names)
    found = {name: table.signal(key, []) for name, key in given.items()}
    spare = {i: table.names[i] for i in free if i not in found.values()}
    spare |= {i + 1: table.names[i] + table.names[i + 1] for i in table.axes if i + 1 in spare}
    own = [i for i, n in spare.items() if not says.INLET.search(n) and not says.DERIVED.search(n)]
    for name in names:
        hits = [i for i in own if _mentioned(spare[i], names) == [name]]
        if hits and name not in found:
            outlets = [i for i in hits if says.OUTLET.search(spare[i])]
            found[name] = table.only(outlets or hits, f"that of {name}", "columns")
    if not found and len(names) == 1 and len(table.names) == 2:
        plain = [i for i in own[-1:] if not _FORMULA.search(re.sub(r"[(\[].*/.*", "", spare[i]))]
        found = dict(zip(names, plain, strict=False))
    if not found:
        table.only([], f"that of {' or '.join(names)}", "columns")
    for name, i in found.items():  # neither c(CO) nor cB holds a unit
        symbol = rf"[(\[]{re.escape(name)}[)\]]|(?<=^[cxyX]){re.escape(name)}"
        table.names[i] = re.sub(symbol, f"_{name}", table.names[i]).lstrip("_")
    return {name: found[name] for name in names if name in found}


def _abscissa(table: Layout, reader: Reader, against: str, unit: str | None) -> tuple[int, Stated]:
    """The column of the parameter `against`, and its unit."""
    role = re.compile(says.WORD % "|".join([_word(against)[4:], _SYMBOLS.get(against, "(?!)")]))
    units = {}
    for i, heading in table.headings.items():
        known = map(parse_unit, re.findall(r"[(\[]([^)\]]+)", heading) + table.units[i])
        kinds = (*_COMMON, *map(str, filter(None, known))) if unit is None else _kinds(unit)
        units[i] = table.unit(i, kinds, role, None), says.placed(reader.time_unit or "", kinds)
    if reader.time_column is not None:
        hits = table.named(reader.time_column)
    else:
        fitting = [i for i in units if unit and units[i][0].unit]
        named = [i for i, name in table.names.items() if role.search(name)]
        hits = [i for i in named if i in fitting] or named or fitting
        if not table.header and len(units) == 2:
            hits = list(units)[:1]
    t = table.only(hits, against, "time_column")
    return t, units[t][bool(reader.time_unit)]


def _results(
    table: Layout, reader: Reader, t: int, names: Sequence[str], given: Any, holds: str | None
) -> tuple[str, dict[str, int]]:
    """What a steady table holds, and the columns by species. Conversions go before outlets."""
    free = [i for i in table.names if i != t]
    keys = [key for key in [*(given or {}).values(), reader.concentration_column] if key]
    chosen = [table.signal(key, []) for key in keys]
    converted = [i for i in chosen or free if _CONVERSION.search(table.names[i])]
    if converted and holds != "outlet":
        holds, free = "conversion", converted
    elif holds != "conversion":
        free = [i for i in free if i not in converted]
    named = given or any(_mentioned(table.names[i], names) for i in chosen or free)
    other = any(_FORMULA.search(table.names[i]) for i in free)
    if names and (named or other or holds != "conversion"):
        found = _species(table, reader, names, given, free)
    elif converted and holds == "conversion":
        own = [i for i in converted if not says.DERIVED.search(table.names[i])]
        found = {"": table.only(own, "the conversion", "concentration_column")}
    else:
        found = {"": table.signal(reader.concentration_column, [t, *converted])}
    for c in found.values():
        text, unit = (
            table.headings[c],
            table.unit(c, SIGNALS, says.CONCENTRATION, reader.value_unit),
        )
        outlet = says.OUTLET.search(text) or says.CONCENTRATION.search(text)
        if not holds and not outlet and str(unit.unit) in ("None", "percent"):
            raise InputError(
                f'is {table.label(c)} a conversion? Set `holds` to "conversion" or "outlet".'
            )
    return holds or "outlet", found
