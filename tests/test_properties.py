"""What holds for any medium, on seeded random ones. They share a size class."""

import functools
from dataclasses import replace

import cloudpickle
import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.integrate import simpson

from bt_jax import Feed, Medium, Phase, PoreModel, load_case, load_curves, solve_flow
from bt_jax.flow.field import divergence
from bt_jax.sweeps import cluster
from bt_jax.sweeps.work import Design, Job
from tests.checks import relative_error
from tests.cli.running import refusal, run

SIDE, PULSE = 5, 0.3
GRADED = np.linspace(0, 1, 121) ** 3  # close after each jump of the feed
TIMES = np.concatenate([PULSE * GRADED, PULSE + GRADED[1:]])
SEEDS = range(4)


@pytest.fixture(scope="module")
def media():
    """Random cubes with dead pores."""
    random, found = np.random.default_rng(0), []
    while len(found) < len(SEEDS):
        medium = Medium(random.choice(3, 3 * [SIDE], p=[0.57, 0.25, 0.18]), 1 / SIDE)
        if 0 < medium.connected_porosity < medium.porosity:
            found.append(medium)
    return found


def drawn(seed):
    ends = {
        "Pe": (0.1, 20),
        "Da": (1, 100),
        "washcoat_diffusivity": (0.01, 1),
        "washcoat_capacity": (0.3, 3),
    }
    random = np.random.default_rng(seed)
    return {"velocity": 1.0} | {n: np.exp(random.uniform(*np.log(x))) for n, x in ends.items()}


@pytest.fixture(scope="module")
def model_of():
    flow = functools.cache(solve_flow)

    def model_of(medium, seed, **options):
        return PoreModel(flow(medium), drawn(seed), feed=Feed.pulse(PULSE), **options)

    return model_of


@pytest.mark.parametrize("seed", SEEDS)
def test_flow_is_conserved_and_slowed_by_walls(media, seed):
    flow, walled = (solve_flow(media[seed], sides) for sides in ("symmetric", "wall"))
    assert 0 < walled.permeability < flow.permeability
    for faces in flow.velocities, walled.velocities:
        assert abs(divergence(faces)).max() < 1e-12
        np.testing.assert_allclose(faces[0].mean(axis=(1, 2)), 1, rtol=1e-12)


@pytest.mark.parametrize("Pe", [0.05, 3.0, 100.0])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_pulse_is_conserved_and_bounded(media, model_of, seed, Pe):
    """The balance is struck here, from fields and curve, and not taken from the solver."""
    medium, model = media[seed], model_of(media[seed], seed, method="steps", tolerance=1e-5)
    values = drawn(seed) | {"Pe": Pe, "Da": Pe * drawn(seed)["Da"] / 20}
    fields = np.asarray(model.fields(values, TIMES))
    assert np.array_equal(np.isfinite(fields).all(axis=0), medium.reachable())
    assert np.nanmin(fields) > -1e-3 and np.nanmax(fields) < 1 + 1e-3
    fields, coat = np.nan_to_num(fields), medium.phases == Phase.WASHCOAT
    inlet, *_, outlet = solve_flow(medium).velocities[0]
    out = simpson((fields[:, -1] * outlet).mean((1, 2)), x=TIMES)
    stored = (fields[-1] * np.where(coat, values["washcoat_capacity"], 1)).mean()
    reacted = values["Da"] / Pe * simpson((fields * coat).mean((1, 2, 3)), x=TIMES)
    # The limiter lets fluid that flows back out of the inlet leave at its own concentration.
    backflow = -inlet.clip(max=0).mean() * (Pe > 1)
    assert out + stored + reacted == pytest.approx(PULSE, rel=1e-5 + backflow)


@pytest.mark.parametrize("seed", SEEDS)
def test_more_reaction_lets_less_out(media, model_of, seed):
    model = model_of(media[seed], seed)
    curves = model.curves({"Da": [0, 0.1, 3, 100, 1e4]}, TIMES)
    assert curves.min() > -1e-6 and curves.max() < 1
    assert np.diff(curves, axis=0).max() < 1e-6
    assert (np.diff(curves.sum(axis=1)) < 0).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_mirrors_and_turns_change_nothing(media, model_of, seed):
    """Nor does running the flow backward, by reciprocity."""
    medium, phases = media[seed], media[seed].phases
    permeability, curve = solve_flow(medium).permeability, model_of(medium, seed)({}, TIMES)
    images = phases[::-1], phases[:, ::-1], phases[..., ::-1], phases.swapaxes(1, 2)
    turned = replace(medium, phases=np.moveaxis(phases, 0, 2), axis=2)
    for other in (*(replace(medium, phases=image) for image in images), turned):
        assert solve_flow(other).permeability == pytest.approx(permeability, rel=1e-9)
        assert relative_error(model_of(other, seed)({}, TIMES), curve) < 3e-6


@pytest.mark.parametrize("voxel_size", [1e-8, 1.0])
def test_the_unit_of_length_changes_nothing(media, model_of, voxel_size):
    scale = voxel_size * SIDE
    scaled = model_of(replace(media[1], voxel_size=voxel_size), 1)
    scaled = eqx.tree_at(lambda m: m.feed, scaled, Feed.pulse(PULSE * scale))
    assert relative_error(scaled({}, TIMES * scale), model_of(media[1], 1)({}, TIMES)) < 2e-6


def test_a_model_moves_between_workers_with_its_64_bits(media, model_of):
    model = model_of(media[0], 0)
    job = Job(lambda: model)
    with jax.enable_x64(False):  # as a worker starts
        made = cluster._on_device(
            cluster._build, cloudpickle.dumps((job, Design.of({}, 1, None, TIMES, 0, "")))
        )
        moved = cloudpickle.loads(cloudpickle.dumps(made))
        curves, *_ = cluster._on_device(cluster._solve, moved, [0])
    assert np.array_equal(curves[0], model({}, TIMES))


def test_the_blocks_of_a_scan_give_the_curves_of_each_alone(media, model_of, tmp_path):
    solid = np.ones_like(media[0].phases)
    np.save(tmp_path / "scan.npy", np.hstack([solid, media[0].phases]))
    stated = ", ".join(f"{name} = {value}" for name, value in drawn(0).items())
    text = f"""
    transport = {{reaction = "linear"}}
    feed = {{pulse = {PULSE}}}
    parameters = {{{stated}}}
    ranges = {{Da = [1, 3]}}
    times = {{values = {TIMES.tolist()}}}
    [medium]
    image = "scan.npy"
    voxel_size = {1 / SIDE}
    pore = 0
    inert = 1
    washcoat = 2
    """
    case, out = tmp_path / "case.toml", tmp_path / "curves.nc"
    case.write_text(text + "[media]\nblocks = [1, 2, 1]")
    report = run("sweep", case, "--out", out, "--figure", tmp_path / "media.png")
    blocked, last = report["media"]
    assert report["failed"] == 1 and list(report["failed_media"]) == [blocked]
    assert np.array_equal(load_curves(out, last).curves[0], model_of(media[0], 0)({}, TIMES))
    assert "another run" in refusal("sweep", case, "--out", out, "--samples=2")
    case.write_text(text + last.replace("crop", "crop ="))
    assert load_curves(out, load_case(case).model.identity["medium"]).identity == (
        load_curves(out, last).identity
    )
