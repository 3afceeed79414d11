import datetime as dt

import numpy as np
import openpyxl
import pytest

from bt_jax.core.errors import InputError
from bt_jax.io.tables import read_curve

TIMES, VALUES = [0, 90, 1500], [-0.01, 0.5, 1.125]
CLEAN = "time,c\n0,-0.01\n90,0.5\n1500,1.125\n"


def with_times(a, b, c, head="time"):
    return f"{head};c\n{a};-0.01\n{b};0.5\n{c};1.125\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "run.txt").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_curve(tmp_path / "run.txt", **options)

    return read


SAME = {
    "clean": (CLEAN, {}),
    "padded": (CLEAN.replace(",", ", "), {}),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {"time_column": "Time"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "no header": (CLEAN[7:], {}),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), {}),
    "spaces and decimal commas": (CLEAN.replace(",", "  ").replace(".", ","), {}),
    "quoted decimal commas": ('t,c\n0,"-0,01"\n90,"0,5"\n1500,"1,125"', {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "grouped": (with_times(0, 90, "1,500.0"), {}),
    "stated grouping": (with_times(0, 90, "1,500"), {"decimal": "."}),
    "titles": ("Run 3, column 2\nLength,30\nRadii,2,3\n\n" + CLEAN + ",,\nmean,0.54\n", {}),
    "notes": ("# t c\n0 −0.01\n2nd pump on\n#50 0.2\n90 5D-1\n99 NaN\n1500 112.5%", {}),
    "swapped": ("conc,t\n-0.01,0\n0.5,90\n1.125,1500", {}),
    "names with spaces": (
        "n  run time  UV 254\n1 0 -0.01\n2 90 .5\n3 1500 1.125",
        {"concentration_column": "uv 254"},
    ),
    "positions": (
        "1,0,-0.01\n2,90,.5\n3,1500,1.125",
        {"time_column": 2, "concentration_column": 3},
    ),
    "unit row": (
        "t,c\nmin,mg/L\n0,-0.5\n1.5,25\n25,56.25",
        {"time_unit": "min", "feed_concentration": 50},
    ),
    "pore volumes": (
        with_times(0, 0.3, 5, "PV"),
        {"time_unit": "pore-volumes", "pore_volume": 300},
    ),
    "repeated header": (CLEAN.replace("90,", "time,c\n90,"), {}),
    "one of two tables": (CLEAN + "\ntime,conc\n0,0\n5,1\n", {"lines": (1, 4)}),
    "elapsed clock": (with_times("0:00:00", "0:01:30", "0:25:00"), {}),
    "minutes and seconds": (with_times("0:00", "1:30", "25:00"), {"time_unit": "min"}),
    "midnight": (with_times("23:59:00", "00:00:30", "00:24:00"), {"time_zero": "23:59:00"}),
    "noon": (with_times("11:59 AM", "12:00:30 PM", "12:24 PM"), {"time_zero": "first"}),
    "dates": (
        with_times("31/01/24;23:59:00", "01/02/24;00:00:30", "01/02/24;00:24:00", "date;time"),
        {"time_zero": "first", "time_format": "%d/%m/%y %H:%M:%S"},
    ),
    "iso": (
        with_times("2024-03-31T00:59Z", "2024-03-31T02:00:30+01:00", "2024-03-31T01:24Z"),
        {"time_zero": "2024-03-31T00:59Z"},
    ),
    "padded dates": (
        with_times(*(f"4 Mar 2024 9:{t}" for t in ("00:00", "01:30", "25:00"))).replace(";", ", "),
        {"time_zero": "first", "time_format": "%d %b %Y %H:%M:%S"},
    ),
    "note marks the start": (
        with_times("dye on\n50000", 50090, 51500),
        {"time_zero": "dye", "time_unit": "s"},
    ),
}


@pytest.mark.parametrize(("text", "options"), SAME.values(), ids=SAME)
def test_every_spelling_gives_the_clean_result(read, text, options):
    curve = read(text, **options)
    np.testing.assert_allclose([curve.times, curve.values], [TIMES, VALUES])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no row holds two numbers"),
        (CLEAN.encode("utf-16"), {}, "set `encoding`"),
        (with_times(0, 90, "1,500"), {}, "line 4: '1,500' could hold decimals or thousands"),
        ("t;c\n1.000;0\n2.000;1", {}, "Set `decimal`"),
        (with_times(0, "90,5", 1500), {}, "line 3: '90,5' is not a number with"),
        ("t,c\n0,5,0,1\n1,5,0,9", {}, "more cells than the header"),
        (CLEAN.replace("0.5", "0,5"), {}, "line 3: '90,0,5' has 3 cells"),
        (CLEAN.replace("0.5", "<0.01"), {}, "line 3: '<0.01' is not a number"),
        (CLEAN.replace("90,", "90;"), {}, "line 3: '90;0.5' is not a number"),
        (CLEAN.replace("0.5", "-999"), {"feed_concentration": 50}, "missing value"),
        (CLEAN.replace("0.5", "50"), {}, "Set `feed_concentration`"),
        (CLEAN.replace(",c", ",c (mM)"), {}, "Set `feed_concentration`"),
        ("time,conc\n0,0,01\n10,0,52\n20,0,98", {}, "more cells than the header"),
        ("t\tc\n1\t0\t0\n2\t1\t0.5\n3\t2\t1", {}, "more cells than the header"),
        (CLEAN.replace("c\n", "c\nmin,\n"), {}, 'Set `time_unit` to "min"'),
        (CLEAN.replace("time,c", "time (min),254"), {}, 'Set `time_unit` to "min"'),
        ("Elapsed time (min) C/C0\n0 0\n5 0.5", {}, 'Set `time_unit` to "min"'),
        (CLEAN.replace("time", "Time (µs)"), {}, "seems to name a unit"),
        (CLEAN.replace(",c", ",Conc (mg L-1)"), {}, "Set `feed_concentration`"),
        (with_times(0, 0, 0), {}, "all times are equal"),
        (with_times(45355.41, 45355.42, 45355.43), {"time_zero": "first"}, "or days"),
        (CLEAN.replace("-0.01", "n/a"), {"time_zero": "first"}, "line 2: .* may be the start"),
        (CLEAN + CLEAN, {}, "line 6: '0' is earlier"),
        (CLEAN + "time,conc 2\n2000,1", {}, "another table"),
        (CLEAN, {"concentration_column": "tme"}, "Did you mean 'time'"),
        (CLEAN, {"time_column": 0}, "counted from 1"),
        (CLEAN, {"time_unit": "hours"}, "Unknown time unit"),
        ("t,c1,c2\n0,0,0\n1,1,1", {}, r"which columns.*column 3 \(c2\)"),
        ("t c T\n0 0 20\n1 21\n2 1 20", {"time_column": 1}, "line 3: '1 21' has 2 cells"),
        (with_times(0, 1.5, 25, "time_min"), {}, 'Set `time_unit` to "min"'),
        (with_times("0:00", "1:30", "25:00"), {}, "h:min or min:s"),
        (with_times("9:00:00", "9:01:30", "9:25:00"), {}, "Set `time_zero`"),
        (with_times("12:59:00", "1:00:30", "1:24:00"), {"time_zero": "first"}, "is earlier"),
        (with_times(50000, 50090, 51500), {}, "Set `time_zero`"),
        (with_times(*(f"01/02/2024 9:0{i}" for i in range(3))), {}, "`time_format`"),
    ],
)
def test_what_is_ambiguous_gets_a_message(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_skipped_lines_are_told(read):
    notes = read("Run 3\n" + CLEAN.replace("90,", "40,n/a\n\n90,")).notes
    assert notes[1:] == ["Skipped line 1: Run 3", "Skipped line 4: 40,n/a"]


def test_a_workbook_with_dates_and_times_apart(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Date", "Time", "C/C0"])
    for day in range(3):
        book.active.append([dt.date(2024, 3, 1 + day), dt.time(8 + day), day / 2])
    book.save(tmp_path / "run.xlsx")
    assert read_curve(tmp_path / "run.xlsx", time_zero="first").times.tolist() == [0, 9e4, 18e4]


def test_a_workbook_with_clock_times(tmp_path):
    book = openpyxl.Workbook()
    start = dt.datetime(2024, 1, 31, 23, 59)
    for name, moment in {"dated": start, "elapsed": dt.timedelta()}.items():
        sheet = book.create_sheet(name)
        for row in [["Run 3"], [], [None, "Time", "C/C0"]]:
            sheet.append(row)
        for t, c in zip(TIMES, VALUES, strict=True):
            sheet.append([None, moment + dt.timedelta(seconds=t), c])
    book.save(tmp_path / "run.xlsx")
    for name in ("dated", "elapsed"):
        curve = read_curve(tmp_path / "run.xlsx", sheet=name, time_zero="first")
        np.testing.assert_allclose([curve.times, curve.values], [TIMES, VALUES])
    with pytest.raises(InputError, match=r"dated, elapsed\. Set `sheet`"):
        read_curve(tmp_path / "run.xlsx")
