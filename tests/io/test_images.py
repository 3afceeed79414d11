import zipfile

import numpy as np
import PIL.Image
import pytest
import tifffile

from bt_jax import InputError, Medium, read_image

SOLID = np.random.default_rng(0).random((6, 8, 10)) < 0.3
STACK = np.random.default_rng(1).integers(255, size=(12, 5, 7), dtype=np.uint8)


def write(folder, kind, values):
    """Save `values` in one of the formats; return its path and the options to read it."""
    path = folder / f"scan.{kind}"
    if kind == "npy":
        np.save(path, np.asfortranarray(values))
    elif kind == "npz":
        np.savez_compressed(path, scan=values, other=[1])
        return path, {"array": "scan"}
    elif kind == "raw":
        values.tofile(path)
        return path, {"shape": values.shape, "dtype": values.dtype.str}
    elif kind == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(write(folder, "tif", values)[0], "inner/scan.tif")
    else:
        compression = {"tif": None, "lzw.tif": "lzw", "zlib.TIFF": "zlib"}[kind]
        tifffile.imwrite(path, values, compression=compression, photometric="miniswhite")
    return path, {}


@pytest.mark.parametrize("kind", ["tif", "lzw.tif", "zlib.TIFF", "raw", "npy", "npz", "zip"])
@pytest.mark.parametrize(
    ("values", "pore", "inert"),
    [
        (SOLID, 0, 1),
        (SOLID.astype(np.uint8), 0, 1),
        (SOLID * np.uint8(255), 0, 255),
        ((~SOLID * 1000).astype(">u2"), 1000, 0),
    ],
)
def test_every_format_and_labelling_gives_the_same_medium(tmp_path, kind, values, pore, inert):
    path, layout = write(tmp_path, kind, values)
    medium = Medium.from_image(read_image(path, **layout), voxel_size=1, pore=pore, inert=inert)
    assert medium == Medium(SOLID, 1)
    part = read_image(path, crop=[[1, 4], [0, 8], [2, 5]], **layout)
    assert np.array_equal(part, values[1:4, :, 2:5])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_slices_are_stacked_in_natural_order(tmp_path, suffix):
    for number, plane in enumerate(STACK, start=1):
        PIL.Image.fromarray(plane).save(tmp_path / f"s{number}.{suffix}")
    (tmp_path / f"._s1.{suffix}").write_text("left by macOS")
    assert np.array_equal(read_image(tmp_path), STACK)
    PIL.Image.fromarray(STACK[0, :3]).save(tmp_path / f"thumbnail.{suffix}")
    with pytest.raises(InputError, match="differ in size"):
        read_image(tmp_path)


@pytest.mark.parametrize("options", [{"imagej": True}, {"imagej": True, "truncate": True}, None])
def test_stacks_from_imagej_or_written_page_by_page(tmp_path, options):
    path = tmp_path / "scan.tif"
    if options:
        tifffile.imwrite(path, STACK, **options)
    else:
        for plane in STACK:
            tifffile.imwrite(path, plane, append=True)
    assert np.array_equal(read_image(path), STACK)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_colour_is_never_taken_for_depth(tmp_path, suffix):
    path, plane = tmp_path / f"slice.{suffix}", STACK[0]
    PIL.Image.fromarray(plane).convert("RGBA").save(path)
    assert np.array_equal(read_image(path), plane)
    PIL.Image.fromarray(np.dstack([plane, 0 * plane, 0 * plane + 7])).save(path)
    assert np.array_equal(read_image(path), plane.astype(int) * 0x10000 + 7)


def test_channels_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "scan.tif", STACK.reshape(6, 2, 5, 7), imagej=True)
    with pytest.raises(InputError, match="one channel"):
        read_image(tmp_path / "scan.tif")


@pytest.mark.parametrize("kind", ["tif", "lzw.tif", "npy", "npz", "raw"])
def test_a_cut_file_is_never_a_shorter_stack(tmp_path, kind):
    path, layout = write(tmp_path, kind, STACK)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=r"damaged|takes 420"):
        read_image(path, **layout)


def test_mistakes_are_named(tmp_path):
    archive, raw = write(tmp_path, "npz", STACK)[0], write(tmp_path, "raw", STACK)[0]
    for path, options, cause in [
        (tmp_path / "absent.tif", {}, "no file"),
        (raw, {}, "`shape` and `dtype`"),
        (archive, {}, "Name one with `array`"),
        (archive, {"array": "scan", "crop": [[0, 13], [0, 5], [0, 7]]}, r"within \[\[0, 12\]"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_image(path, **options)


@pytest.mark.parametrize(
    ("name", "pore", "inert", "porosity"),
    [
        ("electrode.tiff", 0, [85, 170], 0.449917),
        ("100_fiberform.tif", {"max": 89}, {"min": 90}, 0.832860),
        ("berea.zip", 0, 255, 0.196453),
    ],
)
def test_real_scans_have_their_published_porosity(data, name, pore, inert, porosity):
    image = read_image(data / "images" / name)
    medium = Medium.from_image(image, voxel_size=1, pore=pore, inert=inert)
    assert medium.porosity == pytest.approx(porosity, abs=1e-6)
