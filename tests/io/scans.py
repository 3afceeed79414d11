"""Writes a scan in each format, by another library than its reader where there is one."""

import gzip
import locale
import lzma
import shutil
import zipfile
from pathlib import Path

import h5py
import nrrd
import numpy as np
import PIL.Image
import scipy.io
import SimpleITK
import tifffile
from pyevtk.hl import imageToVTK

EDGES = 4e-6, 3e-6, 2e-6
MILLIMETRES = 0.002, 0.003, 0.004  # along x, y and z


def write(folder, kind, values):
    """Save `values` in one of the formats; return its path and the options to read it."""
    path = folder / f"scan.{kind}"
    layout = WRITERS[kind](path, values)
    return path, layout if isinstance(layout, dict) else {}


def zipped(folder):
    return Path(shutil.make_archive(folder, "zip", folder.parent, folder.name))


def dicom_slices(folder, values):
    """Files without a suffix, whose names do not follow their positions."""
    folder.mkdir()
    files = [folder / f"IM{k}" for k in np.random.default_rng(0).permutation(len(values))]
    for k, (file, plane) in enumerate(zip(files, values, strict=True)):
        image = SimpleITK.GetImageFromArray(plane)
        image.SetSpacing(MILLIMETRES[:2])
        image.SetMetaData("0008|0060", "CT")
        image.SetMetaData("0020|0032", rf"0\0\{k * MILLIMETRES[2]:.3f}")
        usual = locale.setlocale(locale.LC_ALL)
        SimpleITK.WriteImage(image, file, imageIO="GDCMImageIO")
        locale.setlocale(locale.LC_ALL, usual)  # that writer leaves the process with ASCII
    return files


def _pictures(folder, values):
    folder.mkdir()
    for k, plane in enumerate(values):
        PIL.Image.fromarray(plane).save(folder / f"s{5 * k}.png")
    return folder


def _itk(spacing, compressed=False):
    def save(path, values):
        image = SimpleITK.GetImageFromArray(values)
        image.SetSpacing(spacing)
        SimpleITK.WriteImage(image, path, compressed)

    return save


def _tiff(**options):
    return lambda path, values: tifffile.imwrite(path, values, **options)


def _raw(pack):
    def save(path, values):
        path.write_bytes(pack(b"head" + values.tobytes()))
        return {"shape": values.shape, "dtype": values.dtype.str, "offset": 4}

    return save


def _npz(path, values):
    np.savez_compressed(path, scan=np.asfortranarray(values), other=[1])
    return {"array": "scan"}


def _zip(kind):
    def save(path, values):
        (inner := path.parent / "inner").mkdir()
        _, layout = write(inner, kind, values)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("README.txt", "A scan")
            for file in inner.rglob("*"):
                archive.write(file, file.relative_to(path.parent))
        return layout

    return save


def _nrrd(**header):
    return lambda path, values: nrrd.write(str(path), values, dict(header), index_order="C")


def _hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["exchange/data"] = values
        file["exchange/data"].attrs["element_size_um"] = [4, 3, 2]


def _new_matlab(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["scan"] = values.T
        file["scan"].attrs["MATLAB_class"] = values.dtype.name
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def _vti(where):
    return lambda path, values: imageToVTK(
        str(path.with_suffix("")), spacing=(2, 3, 4), **{where: {"phase": values.T}}
    )


_OME = {"axes": "ZYX", "PhysicalSizeX": 2, "PhysicalSizeY": 3, "PhysicalSizeZ": 4000}
WITH_UNITS = {
    "imagej.tif": _tiff(
        imagej=True,
        truncate=True,
        byteorder=">",
        photometric="minisblack",
        resolution=(1 / 2, 1 / 3),
        metadata={"axes": "ZYX", "spacing": 4, "unit": r"\u00B5m"},
    ),
    "ome.tif": _tiff(photometric="minisblack", metadata=_OME | {"PhysicalSizeZUnit": "nm"}),
    "nrrd": _nrrd(encoding="raw", spacings=[2, 3, 4], units=3 * ["microns"]),
    "gz.nrrd": _nrrd(
        **{"space dimension": 3, "space directions": np.diag([2, 3, 4]), "space units": 3 * ["um"]}
    ),
    "nii": _itk(MILLIMETRES),
    "nii.gz": _itk(MILLIMETRES),
    "dcm": _itk(MILLIMETRES),
    "dicom-slices": dicom_slices,
    "dicom.zip": _zip("dicom-slices"),
    "h5": _hdf5,
}
WITHOUT_UNITS = {
    "mhd": _itk((2, 3, 4)),
    "mha": _itk((2, 3, 4), compressed=True),
    "mhd.zip": _zip("mhd"),
    "nhdr": _itk((2, 3, 4)),
    "text.nrrd": _nrrd(encoding="ascii", spacings=[2, 3, 4]),
    "vtk": _itk((2, 3, 4)),
    "cells.vti": _vti("cellData"),
    "points.vti": _vti("pointData"),
}
WRITERS = {
    **WITH_UNITS,
    **WITHOUT_UNITS,
    "tif": _tiff(photometric="miniswhite"),
    "lzw.tif": _tiff(photometric="minisblack", compression="lzw"),
    "BTF": _tiff(photometric="minisblack", compression="zlib", bigtiff=True),
    "zip": _zip("tif"),
    "png-slices": _pictures,
    "slices.zip": _zip("png-slices"),
    "raw": _raw(bytes),
    "raw.gz": _raw(gzip.compress),
    "vol.xz": _raw(lambda data: lzma.compress(data, preset=0)),
    "raw.zip": _zip("raw"),
    "npy": np.save,
    "npz": _npz,
    "mat": lambda path, values: scipy.io.savemat(path, {"scan": values}, do_compression=True),
    "v73.mat": _new_matlab,
}
