from dataclasses import replace

import jax
import numpy as np
import pytest
import xarray

from bt_jax import InputError, Medium, SolveError, load_curves, load_media_curves, sweep_media
from bt_jax.io.results import NO_FLOW
from tests.sweeps.tank import RANGES, TIMES, tank


def slit(gap):
    return Medium(np.tile(np.arange(4) >= gap, (3, 1)), 1.0)


MEDIA = {"blocked": slit(0), "narrow": slit(1), "2 µm": slit(2), "wide": slit(3)}


def build(medium):
    """A tank whose own rate is the porosity, and which fails above ten times that."""
    return tank(breaks=10 * medium.porosity, rate=medium.porosity)


def test_the_medium_is_a_coordinate_and_a_blocked_one_sinks_no_other(tmp_path):
    path = tmp_path / "curves.nc"
    found = sweep_media(build, MEDIA, RANGES, TIMES, 8, path=path)
    with xarray.open_dataset(path) as stored:
        assert stored.curve.dims == ("medium", "sample", "time")
        assert stored.medium.values.tolist() == list(MEDIA)
        exact = 1 - np.exp(-np.outer(stored.rate, TIMES))
        np.testing.assert_allclose(stored.curve.sel(medium="2 µm"), exact)
        assert (stored.status.sel(medium="blocked") == NO_FLOW).all()
        assert np.array_equal(stored.status.sel(medium="narrow") != 0, stored.rate > 2.5)
    assert "No path" in load_curves(path, "blocked").failure
    for name, curves in load_media_curves(path).items():
        np.testing.assert_array_equal(curves.curves, found[name].curves)
    assert load_curves(path, MEDIA["wide"].digest).parameters == {"breaks": 7.5}
    for medium in None, slit(4).digest:
        with pytest.raises(InputError, match=r"spans 4 media.* blocked; narrow"):
            load_curves(path, medium)


def test_without_ranges_each_medium_gives_one_curve_or_its_failure():
    def stubborn(medium):
        if medium == MEDIA["narrow"]:
            raise SolveError("The flow did not converge.")
        return build(medium)

    found = sweep_media(stubborn, MEDIA, {}, TIMES)
    np.testing.assert_allclose(found["wide"].curves, [1 - np.exp(-0.75 * TIMES)])
    assert "converge" in found["narrow"].failure and not found["narrow"].solved().curves.size
    with pytest.raises(InputError, match="need a range"):
        sweep_media(build, MEDIA, {}, TIMES, 2)
    with pytest.raises(InputError, match="by name"):
        sweep_media(build, list(MEDIA.values()), {}, TIMES)


def test_it_goes_on_with_the_same_media_and_settings_only(tmp_path):
    path, built = tmp_path / "curves.nc", []

    def interrupt(task, done, total):
        if done == 14:
            raise KeyboardInterrupt

    def counted(medium):
        built.append(medium)
        return build(medium)

    with pytest.raises(KeyboardInterrupt):
        sweep_media(build, MEDIA, RANGES, TIMES, 4, path=path, progress=interrupt)
    for model_of, media, part in [
        (lambda medium: tank(), MEDIA, "parameters"),
        (build, MEDIA | {"open": slit(4)}, "media"),
        (build, MEDIA | {"2 µm": replace(slit(2), voxel_size=2.0)}, "medium '2 µm'"),
    ]:
        with pytest.raises(InputError, match=f"differs in its {part}"):
            sweep_media(model_of, media, RANGES, TIMES, 4, path=path)
    sweep_media(counted, MEDIA, RANGES, TIMES, 4, path=path)
    assert built == [MEDIA["narrow"], MEDIA["wide"]]  # the first only to check the settings
    for name, whole in sweep_media(build, MEDIA, RANGES, TIMES, 4).items():
        np.testing.assert_array_equal(load_curves(path, name).curves, whole.curves)


def test_many_media_leave_the_callers_programs_compiled():
    traces = []
    mine = jax.jit(lambda x: traces.append(x) or x)
    mine(1.0)
    sweep_media(build, {str(k): slit(2) for k in range(9)}, {}, TIMES)
    mine(1.0)
    assert len(traces) == 1
