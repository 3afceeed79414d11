from contextlib import nullcontext

import numpy as np
import pytest

from bt_jax import Flow, InputError, Medium, Phase, add_buffers, load_case, split
from bt_jax.case import medium, memory
from bt_jax.io import flows, images
from bt_jax.runtime import machine

MEDIUM = '[medium]\nimage = "scan.npy"\nvoxel_size = 1e-6\npore = 0\ninert = 1\n'
TRANSPORT = '[flow]\nvelocity = 1\n[transport]\nreaction = "linear"\n'


@pytest.fixture
def case(tmp_path):
    """Loads a case from its text, beside a scan of a slit."""
    scan = np.zeros((8, 6, 4), np.uint8)
    scan[:, :2] = 1
    np.save(tmp_path / "scan.npy", scan)

    def load(text, **options):
        (tmp_path / "case.toml").write_text(text)
        return load_case(tmp_path / "case.toml", **options)

    return load


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MEDIUM + "voxelsize = 1", "medium: Unknown key 'voxelsize'. Did you mean 'voxel_size'"),
        ("[paramters]", "Did you mean 'parameters'"),
        ('[medium]\nimage = "a"\npore = 0\nvoxel_size = "2 s"', "medium.voxel_size: .* unit"),
        ("[medium]\nvoxel_size = 1", "either `image` or"),
        (MEDIUM + 'washcoat = "grey"', "medium.washcoat: Give a number"),
        ('[transport]\nreaction = "linaer"', "'linear' or 'inhibited'"),
        ("[flow]\nvelocity = -1", "flow.velocity: .* greater than 0"),
        ("[parameters]\nDa = [1]", "parameters.Da: .* number"),
        ("[parameters]\nDa = nan", "finite"),
        ("[ranges]\nDa = [2, 1]", "ranges.Da: .* low below high"),
        ("[times]\nstart = 1\nstop = 2", "`count`"),
        ("[times]\nvalues = [2, 1]", "must rise"),
        ("[feed]\npulse = 1\nwashout = true", "only one"),
        (MEDIUM + TRANSPORT + "[parameters]\npe = 1", "Did you mean 'Pe'"),
        (MEDIUM + TRANSPORT + "[parameters]\nPe = 1\n[ranges]\nPee = [1, 2]", "'Pe'"),
        ("[ranges]\nDaa = [1, 2]", "Did you mean 'Da'"),
        (MEDIUM + "[media]", "List either"),
        (MEDIUM + "[media]\nseeds = [1]", r"vary a \[medium.spheres\]"),
        ("[media]\nblocks = [2, 1, 1]", "vary an `image`"),
        ("[medium", "not valid TOML"),
    ],
)
def test_a_faulty_file_names_the_key(case, text, cause):
    with pytest.raises(InputError, match=cause):
        case(text)


@pytest.mark.parametrize(
    ("text", "part", "cause"),
    [
        (MEDIUM, "times", r"\[times\]"),
        (MEDIUM, "ranges", r"\[ranges\]"),
        (MEDIUM, "model", r"\[transport\]"),
        (MEDIUM + '[transport]\nreaction = "linear"', "model", "velocity"),
        (MEDIUM + "axis = 1", "flow", "along axis 0 or 2"),
    ],
)
def test_a_part_asks_for_what_it_lacks(case, text, part, cause):
    study = case(text)
    with pytest.raises(InputError, match=cause):
        getattr(study, part)


def test_the_steps_prepare_the_medium_in_order(case):
    steps = (
        "crop = [[0, 4], [0, 6], [0, 4]]\ncoarsen = 2\nrefine = 4\ncoat = 0.25\nbuffers = [1, 3]"
    )
    study = case(MEDIUM + steps)
    shapes = [stage.shape for _, stage in study.stages()]
    assert shapes == [(4, 6, 4), (2, 3, 2), (8, 12, 8), (8, 12, 8), (12, 12, 8)]
    assert study.medium.voxel_size == 0.5e-6
    assert (study.medium.phases[1:9, 4:7] == Phase.WASHCOAT).all()


def test_media_are_images_and_their_blocks_prepared_alike(case, tmp_path):
    scans = np.random.default_rng(0).integers(2, size=(2, 8, 6, 4))
    for number, scan in zip((2, 10), scans, strict=True):
        np.save(tmp_path / f"s{number}.npy", scan)
    text = MEDIUM + "crop = [[1, 8], [0, 6], [0, 4]]\nbuffers = [1, 0]\n[media]\n"
    assert list(case(text + 'images = ["s[0-9]*.npy"]').media()) == ["s2.npy", "s10.npy"]
    blocks = case(text + 'images = ["scan.npy", "s10.npy"]\nblocks = [2, 3, 1]').media()
    expected = add_buffers(Medium(scans[1, 4:7, 2:4], 1e-6), 1, 0)
    assert len(blocks) == 12 and blocks["s10.npy, crop [[4, 7], [2, 4], [0, 4]]"] == expected
    whole = case(MEDIUM + "[media]\nblocks = [3, 2, 1]")
    assert whole.media() == split(whole.medium, [3, 2, 1])
    for keys, cause in [('images = ["*.tif"]', "No image matches"), ("blocks = [2, 2]", "not fit")]:
        with pytest.raises(InputError, match=cause):
            case(text + keys).media()


def test_media_are_seeds_of_a_packing(case):
    packing = "spheres = {shape = [6, 6, 6], diameter = 2, porosity = 0.7, washcoat_share = 0.5"
    text = f"[medium]\nvoxel_size = 1\n{packing}"
    media = case(text + "}\n[media]\nseeds = [3, 4]").media()
    assert media["seed 3"] != media["seed 4"] == case(text + ", seed = 4}").medium


def test_a_row_left_out_of_a_feed_is_told(case, tmp_path, caplog):
    (tmp_path / "inlet.csv").write_text("time,c\n0,#DIV/0!\n1,1\n2,0.5\n3,0\n")
    case('[feed]\ntable = "inlet.csv"').tables.feed.build(tmp_path)
    assert caplog.messages == ["inlet.csv: Skipped line 2: 0,#DIV/0!"]


def test_a_job_too_large_is_refused_before_the_image_is_decoded(case, monkeypatch):
    huge = images.Image((20_000,) * 3, lambda box: pytest.fail("decoded"), itemsize=1)
    monkeypatch.setattr(medium, "open_image", lambda *_, **__: nullcontext(huge))
    with pytest.raises(InputError, match=r"at least .* GB .* `crop`"):
        _ = case(MEDIUM).medium


def test_a_flow_is_reused_until_the_image_or_a_setting_changes(case, tmp_path, monkeypatch):
    solved = []

    def solve(medium, sides, permeabilities):
        solved.append(sides)
        faces = tuple(np.random.default_rng(len(solved)).random((3, 2)))
        return Flow(medium, faces, len(solved), pressure=faces[0])

    monkeypatch.setattr(flows, "solve_flow", solve)
    cache = tmp_path / "cache"
    first, again = (case(MEDIUM + extra, cache=cache).flow for extra in ("", TRANSPORT))
    assert len(solved) == 1 and np.array_equal(first.velocities, again.velocities)
    next(cache.iterdir()).write_text("damaged")
    for count, extra in enumerate(["", "axis = 2", '[flow]\nsides = "wall"'], start=2):
        assert case(MEDIUM + extra, cache=cache).flow.permeability == count
    np.save(tmp_path / "scan.npy", np.zeros((8, 6, 4)))
    assert case(MEDIUM, cache=cache).flow.permeability == 5


@pytest.mark.parametrize(("open_rows", "fits"), [(2, True), (50, False)])
def test_a_few_slices_tell_whether_a_scan_fits(case, tmp_path, monkeypatch, open_rows, fits):
    scan = np.ones((64, 64, 64), np.uint8)
    scan[:, :open_rows] = 0
    np.savez(tmp_path / "scan.npz", scan)
    room = memory.needed_memory("flow", scan.size, 0.2 * scan.size)
    monkeypatch.setattr(machine, "memory", lambda: room)
    study = case(MEDIUM.replace("npy", "npz"))
    if fits:
        assert study.medium.porosity == open_rows / 64
    else:
        with pytest.raises(InputError, match="at least"):
            _ = study.medium


def test_a_curve_that_cannot_fit_is_refused_where_its_flow_would_fit(case, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: memory.needed_memory("flow", 200, 200))
    assert case(MEDIUM).medium.shape == (8, 6, 4)
    monkeypatch.setattr(Medium, "from_image", lambda *_, **__: pytest.fail("decoded"))
    with pytest.raises(InputError, match=r"The curve .* at least"):
        _ = case(MEDIUM + TRANSPORT + "[parameters]\nPe = 1").model
