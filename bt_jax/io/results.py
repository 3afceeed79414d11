"""Simulated curves on disk: many in NetCDF with what they came from, or one as a table."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bt_jax.errors import InputError
from bt_jax.io.files import atomic, check_format, reading, versions
from bt_jax.model import Model, Parameters, Ranges

_FORMAT = 1
_NOTES = ("parameters", "ranges", "identity", "tolerance", "reduced_error")  # stored as JSON

PENDING = -1
"""The status of a point that a sweep has not reached yet."""


@dataclass(frozen=True, eq=False)
class Curves:
    """A model's curves at many points.

    Attributes:
        points: For each parameter that varies, its value in each sample.
        times: In seconds.
        curves: One row a sample; NaN where its status is not 0.
        status: The `Status` of each sample, or `PENDING`.
        parameters: The values of the parameters that do not vary.
        ranges: What the points were drawn from.
        identity: The model's identity, which holds the medium's hash.
        tolerance: The model's tolerance, where it has one.
        reduced_error: Where a reduced model gave the curves, its error against full solves.
        case: The text of the case file.
    """

    points: dict[str, np.ndarray]
    times: np.ndarray
    curves: np.ndarray
    status: np.ndarray
    parameters: dict[str, float] = field(default_factory=dict)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    identity: dict[str, str] = field(default_factory=dict)
    tolerance: float | None = None
    reduced_error: float | None = None
    case: str = ""

    @classmethod
    def planned(
        cls,
        model: Model,
        points: Parameters,
        times: ArrayLike,
        *,
        fixed: Parameters | None = None,
        ranges: Ranges | None = None,
        case: str = "",
    ) -> Self:
        """Pending curves of `model`: at `points`, or just one if there are none."""
        values, times = model.admit(fixed or {}, times)
        count = max(map(len, points.values()), default=1)
        tolerance = getattr(model, "tolerance", None)
        return cls(
            points={name: np.asarray(column) for name, column in points.items()},
            times=np.asarray(times),
            curves=np.full((count, np.size(times)), np.nan),
            status=np.full(count, PENDING, np.int8),
            parameters={n: np.asarray(v).tolist() for n, v in values.items() if n not in points},
            ranges={name: (float(a), float(b)) for name, (a, b) in (ranges or {}).items()},
            identity=dict(model.identity),
            tolerance=None if tolerance is None else float(tolerance),
            case=case,
        )

    def solved(self) -> Self:
        """Only the samples that have a curve."""
        ok = self.status == 0
        points = {name: values[ok] for name, values in self.points.items()}
        return replace(self, points=points, curves=self.curves[ok], status=self.status[ok])


def save_curves(curves: Curves, path: str | Path) -> None:
    """Write NetCDF: `curve` (sample, time), `status`, and one variable for each parameter."""
    import h5netcdf

    with atomic(path) as draft, h5netcdf.File(draft, "w") as file:
        file.dimensions = {"sample": len(curves.status), "time": len(curves.times)}
        file.create_variable("time", ("time",), data=curves.times).attrs["units"] = "s"
        file.create_variable("curve", ("sample", "time"), data=curves.curves, fletcher32=True)
        for name, values in {**curves.points, "status": curves.status}.items():
            file.create_variable(name, ("sample",), data=values)
        file.attrs.update({name: json.dumps(getattr(curves, name)) for name in _NOTES})
        file.attrs.update(format=_FORMAT, versions=json.dumps(versions()), case=curves.case)


def load_curves(path: str | Path) -> Curves:
    """Read what `save_curves` wrote, failed samples included."""
    import h5netcdf

    path = Path(path)
    with reading(path, "file of curves"), h5netcdf.File(path, "r") as file:
        if "format" not in file.attrs:
            raise InputError(f"{path} has no format version. Make it with `bt-jax sweep`.")
        check_format(path, int(file.attrs["format"]), _FORMAT)
        notes = {name: json.loads(file.attrs[name]) for name in _NOTES}
        notes["ranges"] = {name: tuple(ends) for name, ends in notes["ranges"].items()}
        return Curves(
            points={name: file[name][...] for name in notes["ranges"]},
            times=file["time"][...],
            curves=file["curve"][...],
            status=file["status"][...],
            case=str(file.attrs["case"]),
            **notes,
        )


def save_table(times: ArrayLike, curve: ArrayLike, path: str | Path) -> None:
    """Write one curve as plain CSV, with the columns time (s) and concentration."""
    rows = np.column_stack([times, curve]).tolist()
    with atomic(path) as draft:
        draft.write_text("time,concentration\n" + "".join(f"{t!r},{c!r}\n" for t, c in rows))
