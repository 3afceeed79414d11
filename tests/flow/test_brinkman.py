"""All but the packing have one size class, so that they share their compiled programs."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bt_jax import InputError, Medium, SolveError, coat, load_case, solve_flow, sphere_packing
from bt_jax.flow import Flow, aggregation, brinkman
from bt_jax.flow.field import divergence
from bt_jax.io import flows
from bt_jax.numerics import Grid

SIZE = 2e-6
PLUG = Medium(np.tile([0, 0, 0, 2, 2, 2, 2, 0, 0, 0], (3, 1)), SIZE, axis=1)
MIXED = Medium(np.random.default_rng(3).choice(3, (4, 5, 4), p=[0.45, 0.15, 0.4]), SIZE, axis=1)


def through(medium, permeability, sides="symmetric", **options):
    """The flow at a washcoat permeability in voxel²."""
    permeabilities = {"washcoat": permeability * medium.voxel_size**2}
    return solve_flow(medium, sides, permeabilities=permeabilities, **options)


@pytest.mark.parametrize(
    ("permeability", "expected"),
    [(1e-1, 0.0573535), (1e-2, 0.0235731), (1e-3, 0.0132123), (1e-4, 0.0111274), (1e-12, 1 / 96)],
)
def test_a_half_porous_channel_has_its_closed_form(permeability, expected):
    channel = Medium(np.tile(np.repeat([0, 2], 16), (2, 1)), 1 / 32)
    found = solve_flow(channel, "wall", permeabilities={"washcoat": permeability})
    assert found.permeability == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("permeability", [1e-30, 1e-8, 1e-2, 1e2])
def test_a_plug_takes_the_whole_pressure_drop(permeability):
    found = through(PLUG, permeability)
    darcy = 2e-5 * 0.03 * 4 * SIZE / (permeability * SIZE**2)
    assert found.pressure_drop(0.03, 2e-5) == pytest.approx(darcy, rel=1e-9)
    falling = [1, 1, 1, 7 / 8, 5 / 8, 3 / 8, 1 / 8, 0, 0, 0]
    np.testing.assert_allclose(found.pressure[..., 0], [falling] * 3, atol=1e-5)
    np.testing.assert_allclose(found.velocities[1], 1, rtol=1e-5)


def test_materials_and_fields_add_their_resistances_in_series():
    phases = np.tile([0, 2, 2, 0, 3, 3], (2, 1)).T
    medium = Medium(phases, 1.0, materials=("washcoat", "top"))
    field = np.where(phases == 2, np.arange(6.0)[:, None], np.nan)
    found = solve_flow(medium, permeabilities={"top": 0.1, "washcoat": field})
    assert found.permeability == pytest.approx(6 / (1 + 1 / 2 + 20), rel=1e-9)
    with pytest.raises(InputError, match=r"The top blocks .* `top_permeability`"):
        solve_flow(medium, permeabilities={"washcoat": 1})
    with pytest.raises(InputError, match="too tight"):
        solve_flow(medium, permeabilities={"washcoat": 1, "top": 1e-15})


def test_a_tight_material_gives_stokes_flow():
    stokes, tight, closed = solve_flow(MIXED), through(MIXED, 1e-14), through(MIXED, 0)
    assert closed.permeability == stokes.permeability
    assert tight.permeability == pytest.approx(stokes.permeability, rel=1e-5, abs=0)
    for found, expected in zip(tight.velocities, stokes.velocities, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.array_equal(np.isfinite(stokes.pressure), MIXED.flowing)
    np.testing.assert_allclose(
        tight.pressure[MIXED.flowing], stokes.pressure[MIXED.flowing], atol=1e-5
    )


@pytest.mark.parametrize("loading", [0.15, 0.5])
def test_any_contrast_converges_like_stokes_and_balances_each_voxel(loading):
    packing = sphere_packing((7, 11, 13), voxel_size=1.0, diameter=3, porosity=0.6, seed=1)
    medium, limit = coat(packing, loading), 2 * solve_flow(packing).iterations
    assert bool(medium.connected_porosity) == (loading < 0.5)
    for permeability in 1e-8, 1e-1, 1e2:
        found = through(medium, permeability)
        assert found.iterations <= limit
        gross = sum(
            abs(np.delete(v, 0, k)) + abs(np.delete(v, -1, k))
            for k, v in enumerate(found.velocities)
        )
        floor = 1e-3 * np.median(gross[medium.phases == 2])  # for corners where nothing moves
        assert (abs(divergence(found.velocities)) < 1e-12 * (gross + floor)).all()
        exact = through(medium, permeability, tolerance=1e-8)
        np.testing.assert_allclose(found.velocities[0], exact.velocities[0], atol=1e-4)


def test_a_cell_that_an_end_face_holds_does_not_pin_a_floating_pore():
    # Cell 0 is held. Its only link is a weak one, to the pore of cells 1 and 2.
    sink, ends, weights = np.array([1.0, 0, 0]), np.array([[0, 1], [1, 2]]), np.array([1e-8, 1])
    parent, _ = aggregation._merged(sink, ends, weights, block=np.arange(3))
    assert parent[0] != parent[1] == parent[2]


def test_derivatives_in_a_field_match_finite_differences(monkeypatch):
    random = np.random.default_rng(0)
    field = 0.05 * np.exp(random.normal(size=MIXED.shape))
    flow, grid = through(MIXED, 1.0, tolerance=1e-10), Grid.of(MIXED.reachable("fixed"))
    faces, weights = flow.brinkman.cell_faces(grid, MIXED.axis), random.normal(size=(6, grid.size))

    @partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})  # compiles sooner
    @partial(jax.value_and_grad, has_aux=True)
    def traced(field, equations):
        velocities, permeability = equations({"washcoat": field * SIZE**2})
        outflow = equations.outflow(velocities, faces)
        return jnp.vdot(weights, outflow) + 1e3 * permeability / SIZE**2, (velocities, permeability)

    def solved(field):
        found = through(MIXED, field, tolerance=1e-10)
        outflow = [
            5 * sign * grid.gather(np.delete(v, end, k))
            for k, v in enumerate(found.velocities)
            for sign, end in ((-1, -1), (1, 0))
        ]
        return np.vdot(weights, outflow) + 1e3 * found.permeability / SIZE**2

    (value, response), slopes = traced(field, flow.brinkman)
    assert value == pytest.approx(solved(field), rel=1e-8)
    step = 1e-4 * field * random.normal(size=MIXED.shape)
    assert np.vdot(slopes, step) == pytest.approx(
        (solved(field + step) - solved(field - step)) / 2, rel=1e-5
    )
    assert not slopes[MIXED.phases != 2].any()

    hasty = brinkman.Brinkman.of(MIXED, flow.permeabilities, False, 1e-10, max_iterations=3)
    for (value, _), slopes in traced(field, hasty), traced(-field, flow.brinkman):
        assert np.isnan(value) and np.isnan(slopes).any()

    monkeypatch.setattr(brinkman, "_response", lambda *_: response)  # not to compile it again
    expected, other = through(MIXED, field), {"washcoat": field * SIZE**2}
    assert flow.permeability_at(other) == pytest.approx(expected.permeability, 1e-9, 0)
    for found, faces in zip(flow.velocities_at(other), expected.velocities, strict=True):
        np.testing.assert_allclose(found, faces, atol=1e-4)


@pytest.mark.parametrize(
    ("permeabilities", "message"),
    [
        ({}, "washcoat blocks .* `washcoat_permeability`"),
        ({"washcoat": 0}, "washcoat blocks .* above 0"),
        ({"washcot": 1}, "Did you mean 'washcoat'"),
        ({"washcoat": -1}, "must be 0, or from .* holds -1"),
        ({"washcoat": np.full(PLUG.shape, np.nan)}, "holds nan"),
        ({"washcoat": np.ones(4)}, "image's shape"),
        (1e-15, "by material"),
    ],
)
def test_unusable_permeabilities_are_an_error(permeabilities, message):
    with pytest.raises(InputError, match=message):
        solve_flow(PLUG, permeabilities=permeabilities)


def test_what_cannot_be_done_says_what_can():
    with pytest.raises(SolveError, match="did not converge"):
        through(MIXED, 1e-2, max_iterations=3)
    with pytest.raises(InputError, match="permeability_at"):
        jax.grad(lambda k: through(PLUG, k).permeability)(1.0)
    with pytest.raises(InputError, match="no porous material"):
        solve_flow(MIXED).permeability_at({"washcoat": 1e-15})
    with pytest.raises(InputError, match="no pressure"):
        Flow(PLUG, ()).pressure_drop(1, 1)


def test_a_case_states_units_and_caches_each_permeability(tmp_path, monkeypatch):
    np.save(tmp_path / "plug.npy", PLUG.phases)

    def flow_of(keys):
        (tmp_path / "case.toml").write_text(
            '[medium]\nimage = "plug.npy"\nvoxel_size = 2e-6\naxis = 1\npore = 0\n'
            f"materials = {{top = 2}}\n[flow]\n{keys}"
        )
        return load_case(tmp_path / "case.toml", cache=tmp_path / "cache").flow

    first = flow_of('top_permeability = "1 um^2"')
    assert first.permeability == pytest.approx(2.5e-12, 1e-9, 0)
    assert flow_of("top_permeability = 2e-12").permeability == pytest.approx(5e-12, 1e-9, 0)
    monkeypatch.setattr(flows, "solve_flow", None)
    again = flow_of('top_permeability = "1 um^2"')
    assert np.array_equal(again.pressure, first.pressure) and again.flowing.all()
    for keys, message in [
        ("top_permeability = -1", "top_permeability"),
        ('top_permeability = "1 m"', "wrong unit"),
        ("tpo_permeability = 1e-12", "Did you mean 'top'"),
        ("viscosty = 1", "Did you mean 'viscosity'"),
    ]:
        with pytest.raises(InputError, match=message):
            flow_of(keys)
