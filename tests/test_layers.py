import ast
import graphlib
from pathlib import Path

import bt_jax

LAYERS = ["runtime", "core", "medium", "numerics", "chemistry", "solvers", "reduction", "flow"]
LAYERS += ["transport", "surrogates", "inverse", "io", "case", "sweeps", "plot", "cli"]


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


def test_no_modules_import_each_other():
    root, imports = Path(bt_jax.__file__).parents[1], {}
    for path in (root / "bt_jax").rglob("[!_]*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        module = ".".join(path.relative_to(root).with_suffix("").parts)
        imports[module] = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > len(imports) > 100
