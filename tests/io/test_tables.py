import datetime as dt

import numpy as np
import openpyxl
import pytest

from bt_jax.core.errors import InputError
from bt_jax.io.tables import read_curve

TIMES, VALUES = [0, 90, 1500], [-0.01, 0.5, 1.125]
CLEAN = "time,c\n0,-0.01\n90,0.5\n1500,1.125\n"
PAIRS = "UV\t\tCond\t\nml\tmAU\tml\tmS/cm\n0\t1\t0\t-0.2\n1\t1\t0.9\t10\n2\t1\t15\t22.5\n"
SIGNALS = ["conc_ppm", "Ion current [A]", "c/mM", "c_mg_L", "CO2 (%)", "UV mAU", "C/C0 x 100"]
FEED = {"feed_concentration": 20}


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
    "utf-16": (CLEAN.encode("utf-16"), {}),
    "stated encoding": (CLEAN.replace("c", "濃度").encode("shift_jis"), {"encoding": "shift_jis"}),
    "a mark on each line": (CLEAN.replace("\n", "\n\ufeff"), {}),
    "no header": (CLEAN[7:], {}),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), {}),
    "spaces and decimal commas": (CLEAN.replace(",", "  ").replace(".", ","), {}),
    "quoted decimal commas": ('t,c\n0,"-0,01"\n90,"0,5"\n1500,"1,125"', {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "grouped": (with_times(0, 90, "1,500.0"), {}),
    "stated grouping": (with_times(0, 90, "1,500"), {"decimal": "."}),
    "titles": ("Run 3, column 2\nLength,30\nRadii,2,3\n\n" + CLEAN + ",,\nmean,0.54\n", {}),
    "notes": ("# t c\n0 −0.01\n2nd pump on\n#50 0.2\n90 5D-1\n99 NaN\n1500 112.5%", {}),
    "x and y": (CLEAN.replace("time,c", "x,y"), {}),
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
        {"feed_concentration": "0.05 g/L"},
    ),
    "pore volumes": (
        with_times(0, 0.3, 5, "PV"),
        {"pore_volume": 300},
    ),
    "repeated header": (CLEAN.replace("90,", "time,c\n90,"), {}),
    "one of two tables": (CLEAN + "\ntime,conc\n0,0\n5,1\n", {"lines": (1, 4)}),
    "elapsed clock": (with_times("0:00:00", "0:01:30", "0:25:00"), {}),
    "minutes and seconds": (with_times("0:00", "1:30", "25:00"), {"time_unit": "min"}),
    "midnight": (with_times("23:59:00", "00:00:30", "00:24:00"), {"time_zero": "23:59:00"}),
    "noon": (with_times("11:59 AM", "12:00:30 PM", "12:24 PM"), {"time_zero": "first"}),
    "dates": (
        with_times("31/01/24;23:59:00", "01/02/24;00:00:30", "01/02/24;00:24:00", "date;time"),
        {"time_zero": "first"},
    ),
    "iso": (
        with_times("2024-03-31T00:59Z", "2024-03-31T02:00:30+01:00", "2024-03-31T01:24Z"),
        {"time_zero": "2024-03-31T00:59Z"},
    ),
    "padded dates": (
        with_times(*(f"4 Mar 2024 9:{t}" for t in ("00:00", "01:30", "25:00"))).replace(";", ", "),
        {"time_zero": "first"},
    ),
    "dashed stamps": (
        with_times(*(f"2024-01-01-10-{t}" for t in ("00-00", "01-30", "25-00"))),
        {"time_zero": "2024-01-01-10-00-00", "time_format": "%Y-%m-%d-%H-%M-%S"},
    ),
    "newest first, over midnight": (
        "time;c\n00:24:00;1.125\n00:00:30;0.5\n23:59:00;-0.01\ndye on",
        {"time_zero": "dye"},
    ),
    "pandas durations": (with_times(*(f"0 days 00:{t}" for t in ("00:00", "01:30", "25:00"))), {}),
    "a clock's form in the heading": (with_times("0:00", "1:30", "25:00", "t (mm:ss)"), {}),
    "a start without a value": (
        with_times("9:00:00;\n9:00:00", "9:01:30", "9:25:00"),
        {"time_zero": "first"},
    ),
    "a start with a unit": (with_times(60, 150, 1560), {"time_zero": "1 min"}),
    "a sparse units row": (with_times("min;\n0", 1.5, 25), {}),
    "beside a wavelength": (with_times(0, 1.5, 25).replace("time;c", "time (min);254"), {}),
    "a header that does not line up": ("Elapsed time (min) C/C0\n0 -.01\n1.5 .5\n25 1.125", {}),
    "settings are no units": (
        "Residence time (min);12\n# run time: 2 h\n" + with_times(*TIMES),
        {},
    ),
    "the key beats the file": (with_times(*TIMES, "t (h)"), {"time_unit": "as-is"}),
    "per cent once": ("t,C/C0 (%)\n0,-1%\n90,50\n1500,112.5 %", {}),
    "a feed in per cent": ("t,CO2 (vol%)\n0,-.02\n90,1\n1500,2.25", {"feed_concentration": 2}),
    "three decimals": ("t,c\n0,-1.000\n90,50.000\n1500,112.500", {"feed_concentration": 100}),
    "inlet first": ("time,C_in,NOx out\n0,1,-0.01\n90,1,0.5\n1500,1,1.125", {}),
    "beside a temperature": ("Time (s),T (C),DO\n0,20,-0.01\n90,20,0.5\n1500,20,1.125", {}),
    "an axis each": (PAIRS, {"concentration_column": "Cond", "flow_rate": 1e-8} | FEED),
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
        (CLEAN.encode("utf-16-be"), {}, "set `encoding`"),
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
        (with_times(*TIMES, "Zeit [Takte]"), {}, "Unknown time unit 'Takte'"),
        (with_times(*TIMES, "t (10^3 s)"), {}, "Set `time_unit`"),
        (with_times(*TIMES, "t/1000 s"), {}, "Set `time_unit`"),
        (with_times(*TIMES, "t (h);c\nmin"), {}, "'h or min'"),
        ("# column 1: time [ticks]\n" + CLEAN[7:], {}, "'ticks'"),
        ("# concentration in ppm\n" + CLEAN, {}, "Set `feed_concentration`"),
        *((CLEAN.replace(",c", f",{c}"), {}, "Set `feed_concentration`") for c in SIGNALS),
        ("t,m44\n0,1e-13\n1,2e-10", {}, "Set `feed_concentration`"),
        (CLEAN, {"feed_concentration": "2 mM"}, "set `value_unit`"),
        (with_times(0.5, 0.7, 0.9, "Day fraction"), {}, "Set `time_zero`"),
        (with_times(0.5, 0.52, 0.57), {"time_unit": "d"}, "Set `time_zero`"),
        ("time,c_in,NO\n0,1,0\n1,1,1", {}, "Set `concentration_column`"),
        ("time,c_feed,T_out\n0,1,0\n1,1,1", {}, "Set `concentration_column`"),
        ("time,pH\n0,1\n1,2", {}, "Set `concentration_column`"),
        ("index,time,c\n1,0 h,0\n2,1 h,1", {}, "Set `time_column`"),
        ('"Time\n(min)","Conc\n(mg/L)"\n0,0\n1,1', {}, "Set `feed_concentration`"),
        ("time,NO,NO2\n0,1,0\n1,1,1", {}, "Set `concentration_column`"),
        (PAIRS, {"concentration_column": 4} | FEED, "need a `flow_rate`"),
        (PAIRS, {"time_column": 1, "concentration_column": 4}, "the axis of column 4"),
        (CLEAN.replace(",c", ",Conc (mg L-1)"), {}, "Set `feed_concentration`"),
        (with_times(0, 0, 0), {}, "all times are equal"),
        (with_times(45355.41, 45355.42, 45355.43), {"time_zero": "first"}, "or days"),
        (CLEAN + CLEAN, {}, "line 6: '0' is earlier"),
        (CLEAN + "time,conc 2\n2000,1", {}, "another table"),
        (CLEAN, {"concentration_column": "tme"}, "Did you mean 'time'"),
        (CLEAN, {"time_column": 0}, "counted from 1"),
        (CLEAN, {"time_unit": "metres"}, "Unknown time unit"),
        ("t,c1,c2\n0,0,0\n1,1,1", {}, r"which columns.*column 3 \(c2\)"),
        ("t c T\n0 0 20\n1 21\n2 1 20", {"time_column": 1}, "line 3: '1 21' has 2 cells"),
        (with_times("0:00", "1:30", "25:00"), {}, "h:min or min:s"),
        (with_times("9:00:00", "9:01:30", "9:25:00"), {}, "Set `time_zero`"),
        (with_times("9:00:00", "9:01:30", "9:25:00"), {"time_zero": 9}, "Set `time_zero`"),
        (with_times("12:59:00", "1:00:30", "1:24:00"), {"time_zero": "first"}, "is earlier"),
        (with_times(50000, 50090, 51500), {}, "Set `time_zero`"),
        (with_times(*(f"0{i}/02/2024 9:00" for i in (1, 2, 3))), {}, "`time_format`"),
    ],
)
def test_what_is_ambiguous_gets_a_message(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_skipped_lines_are_told(read):
    notes = read("Run 3\n" + CLEAN.replace("90,", "40,n/a\n\n90,")).notes
    assert notes[1:] == ["Skipped line 1: Run 3", "Skipped line 4: 40,n/a"]


def test_what_was_assumed_is_told(read):
    assert (
        "Times are assumed to be seconds. Values are assumed to be shares" in read(CLEAN).notes[0]
    )
    assert "Times are read as 'h'" in read(with_times(*TIMES, "t/h")).notes[0]


def workbook(path, rows, *formats):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for column, form in zip(book.active.columns, formats, strict=False):
        for cell in column[1:]:
            cell.number_format = form
    book.save(path / "run.xlsx")
    return path / "run.xlsx"


@pytest.mark.parametrize(
    ("form", "seconds"), [("h:mm", 86400), ("[h]:mm", 86400), ('0.0 "h"', 3600)]
)
def test_a_workbook_states_units_in_its_formats(tmp_path, form, seconds):
    rows = [["time", "C/C0 (%)"], [0, 0], [0.75, 0.01], [1.5, 0.02]]
    curve = read_curve(workbook(tmp_path, rows, form, "0.0%"))
    np.testing.assert_allclose([curve.times / seconds, curve.values], np.transpose(rows[1:]))


def test_formulas_without_values_are_named(tmp_path):
    path = workbook(tmp_path, [["time", "raw", "c"], [0, 0, "=B2/2"], [1, 2, "=B3/2"]])
    with pytest.raises(InputError, match="line 2: '=B2/2' is a formula with no stored value"):
        read_curve(path)
    assert read_curve(path, concentration_column="raw").values.tolist() == [0, 2]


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
