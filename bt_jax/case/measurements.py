"""Pair each measured curve of a case with the model of its experiment."""

from pathlib import Path
from typing import Any

import equinox as eqx
import jax.numpy as jnp

from bt_jax.case.fit import CurveKeys, MeasurementTable
from bt_jax.case.study import Case
from bt_jax.core.errors import InputError
from bt_jax.inverse import CORRECTIONS, Measurement


def load_measurements(
    case: Case, measured: Path | None = None, surrogate: Path | None = None, **overrides: Any
) -> tuple[list[Measurement], list[str]]:
    """The case's [[measurements]], or else the file `measured`; and what the reader noted.

    `overrides` are keys of [fit] that win over the case's.
    """
    tables, folder = case.tables, case.path.parent
    if bool(measured) == bool(tables.measurements):
        raise InputError(
            f"Name one measured file, or list [[measurements]] in {case.path}, but not both."
        )
    shared = tables.fit.model_dump(include=set(CurveKeys.model_fields), exclude_none=True)
    listed = [entry.model_dump(exclude_unset=True) for entry in tables.measurements]
    if surrogate:
        overrides["surrogate"] = str(surrogate.absolute())
    measurements, notes = [], []
    for keys in [{"file": str(measured.absolute())}] if measured else listed:
        entry = MeasurementTable.checked(shared | keys | overrides, "the fit's options")
        path = measured or folder / entry.file
        curve = entry.read(path, _pore_volume(case, entry))  # before the flow, which is slow
        notes += [f"{path.name}: {note}" for note in curve.notes]
        options = entry.model_dump(include={"noise", "weighting", "floor"}, exclude_none=True)
        if entry.surrogate:
            from bt_jax.io.surrogates import load

            options["surrogate"] = load(folder / entry.surrogate)
        known = {
            name: value
            for name, value in tables.parameters.items()
            if name in CORRECTIONS and name not in tables.ranges
        }
        options |= {"fixed": known | entry.parameters, "name": path.name}
        measurements.append(Measurement(_model(case, entry), curve.times, curve.values, **options))
    return measurements, notes


def _model(case: Case, entry: MeasurementTable) -> Any:
    model = case.model
    if entry.length:
        case.need(case.tables.column, "a [column] table, as only a column's `length` can differ")
        model = eqx.tree_at(lambda m: m.length, model, jnp.asarray(entry.length))
    if entry.feed:
        model = eqx.tree_at(lambda m: m.feed, model, entry.feed.build(case.path.parent))
    return model


def _pore_volume(case: Case, entry: MeasurementTable) -> float | None:
    """The time in which one pore volume passes, if the velocity is known."""
    velocity = (case.parameters | entry.parameters).get("velocity")
    if not velocity or ("velocity" in case.tables.ranges and "velocity" not in entry.parameters):
        return None
    if column := case.tables.column:
        return (entry.length or column.length) / velocity
    return case.medium.connected_porosity * case.medium.length / velocity
