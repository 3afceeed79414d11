"""A seeded random table, written in any form, reads back the same or is refused with its cause."""

import datetime as dt

import numpy as np
import openpyxl
import pytest

from bt_jax.core.errors import InputError
from bt_jax.io.tables import read_curve

SECONDS = {"s": 1, "sec": 1, "ms": 1e-3, "µs": 1e-6, "min": 60, "Minutes": 60, "h": 3600}
SECONDS |= {"hrs": 3600, "d": 86400, "days": 86400, "weeks": 604800, "yr": 31557600}
HEADINGS = ["{} ({})", "{} [{}]", "{}/{}", "{}_{}", "{} in {}", "{}, {}", "{} {}"]
REMARKS = ["# {} in {}", "# {} [{}]", "{} unit: {}", "// column {column}: {} ({})"]
DATES = ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d/%m/%y %H:%M:%S"]
DATES += ["%d-%b-%y %H:%M:%S", "%b %d, %Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S+02:00", "%c"]


def pick(random, options):
    return list(options)[random.integers(len(options))]


def write(random, path, columns):
    """Save columns of (name, unit, cells) in a random order, layout and format."""
    columns = [columns[i] for i in random.permutation(len(columns))]
    place, remarks = pick(random, ["heading", "row", "remark"]), ["Run 3"]
    head = [[name for name, _, _ in columns]]
    if place == "heading":
        head = [[pick(random, HEADINGS).format(n, u) if u else n for n, u, _ in columns]]
    elif place == "row":
        head.append([unit for _, unit, _ in columns])
    else:
        stated = [(i, n, u) for i, (n, u, _) in enumerate(columns, start=1) if u]
        remarks += [pick(random, REMARKS).format(n, u, column=i) for i, n, u in stated]
    body = list(zip(*(cells for _, _, cells in columns), strict=True))[:: pick(random, [1, -1])]
    if random.random() < 0.15:
        book = openpyxl.Workbook()
        for row in [[remark] for remark in remarks] + head + body:
            book.active.append(row)
        return book.save(path)
    delimiter, mark = pick(random, [",.", ";,", ";.", "\t,", "\t.", "|."])

    def spelt(cell):
        text = cell if isinstance(cell, str) else f"{cell:.12g}".replace(".", mark)
        return f'"{text}"' if delimiter in text else text

    lines = remarks + [delimiter.join(map(spelt, row)) for row in head + body]
    encoding = pick(random, ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    return path.write_bytes(pick(random, ["\n", "\r\n", "\r"]).join(lines).encode(encoding))


def signals(random, values):
    unit, whole = pick(random, [("", 1), ("-", 1), ("%", 100), ("percent", 100)])
    outlet = pick(random, ["C/C0", "c_out", "Concentration"]), unit * (unit != "-"), whole * values
    others = [("Temperature", "°C", 20 + values), ("c_in", "", 1 + 0 * values)]
    return [outlet, *others[: random.integers(3)]]


@pytest.mark.parametrize("seed", range(5))
def test_a_stated_unit_is_converted_or_asked_about(tmp_path, seed):
    random, path = np.random.default_rng(seed), tmp_path / "run"
    for _ in range(30):
        times, values = np.append(0, random.uniform(1, 99, 7).cumsum()), random.random(8)
        unit, name = pick(random, SECONDS), pick(random, ["t", "Time", "Elapsed time"])
        write(random, path, [(name, unit, times / SECONDS[unit]), *signals(random, values)])
        curve = read_curve(path)
        np.testing.assert_allclose([curve.times, curve.values], [times, values], rtol=1e-9)

        unit = pick(random, ["ppm", "mg/L", "µM", "mV", "mol/m³"])
        write(random, path, [(name, "", times), ("Concentration", unit, values)])
        with pytest.raises(InputError, match=f"'{unit}'. Set `feed_concentration`"):
            read_curve(path)


@pytest.mark.parametrize("seed", range(3))
def test_dates_are_read_or_their_format_is_asked_for(tmp_path, seed):
    random, path, asked = np.random.default_rng(seed), tmp_path / "run", 0
    for _ in range(30):
        times = np.append(0, random.integers(1, pick(random, [9e3, 2e5]), 7).cumsum())
        start = dt.datetime(2024, 1, 1) + dt.timedelta(minutes=int(random.integers(5e5)))
        form, values = pick(random, DATES), random.random(8)
        stamps = [(start + dt.timedelta(seconds=int(t))).strftime(form) for t in times]
        write(random, path, [("Timestamp", "", stamps), *signals(random, values)])
        try:
            curve = read_curve(path, time_zero="first")
        except InputError as error:
            assert "Set `time_format`" in str(error) and "%b" not in form and form[1] != "Y"
            curve, asked = read_curve(path, time_zero="first", time_format=form), asked + 1
        np.testing.assert_allclose([curve.times, curve.values], [times, values], rtol=1e-9)
    assert asked < 8


def test_shuffled_rows_are_sorted(tmp_path):
    table = np.c_[np.arange(40), np.linspace(0, 1, 40)]
    np.savetxt(tmp_path / "run", np.random.default_rng(0).permutation(table), header="time c")
    curve = read_curve(tmp_path / "run")
    np.testing.assert_array_equal(np.c_[curve.times, curve.values], table)
