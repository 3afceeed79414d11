import ast
from pathlib import Path

import bt_jax

LAYERS = ["runtime", "core", "medium", "numerics", "chemistry", "flow", "transport", "solvers"]
LAYERS += ["reduction", "surrogates", "inverse", "io", "case", "sweeps", "plot", "cli"]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, layer, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "bt_jax" and layer in LAYERS:
                    yield layer


def test_imports_run_one_way():
    root = Path(bt_jax.__file__).parent
    for path in root.rglob("*.py"):
        layer = path.relative_to(root).parts[0].removesuffix(".py")
        if not layer.startswith("__"):
            later = LAYERS[LAYERS.index(layer) + 1 :]
            assert not set(imported_layers(path)) & set(later), path
