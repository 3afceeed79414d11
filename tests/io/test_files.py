import os

import pytest

from bt_jax.io import cache
from bt_jax.io.files import atomic


def test_a_failed_write_leaves_the_earlier_file_alone(tmp_path):
    path = tmp_path / "result.csv"
    path.write_text("earlier")
    with pytest.raises(OSError, match="full"), atomic(path) as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_the_cache_drops_its_oldest_files_and_can_be_off(tmp_path, monkeypatch):
    monkeypatch.setenv("BT_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_CAPACITY", 15)
    folder = cache.cache_folder("flows")
    for age in range(4):
        (folder / str(age)).write_bytes(bytes(10))
        os.utime(folder / str(age), (0, 1000 - age))
    assert sorted(file.name for file in cache.cache_folder("flows").iterdir()) == ["0", "1"]
    monkeypatch.setenv("BT_JAX_CACHE", "off")
    assert cache.cache_folder("flows") is None
