import os
from pathlib import Path

import jax
import pytest

from bt_jax.runtime.compiling import tune_process

# The tests compile for far longer than they compute.
QUICK = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
os.environ["XLA_FLAGS"] = f"{QUICK} {os.environ.get('XLA_FLAGS', '')}"
tune_process()
jax.config.update("jax_enable_x64", True)


@pytest.fixture(scope="session")
def data():
    """The folder of real scans, measured curves and reference solutions."""
    folder = os.environ.get("BT_JAX_DATA")
    if not folder:
        pytest.skip("set BT_JAX_DATA to the folder of scans and reference solutions")
    return Path(folder)
