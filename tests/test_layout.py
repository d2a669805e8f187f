"""Imports go one way, and heavy libraries stay where they belong."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BELOW = {"data_manifests": set(), "pipeline": {"data_manifests"}}
BELOW["features"] = BELOW["models"] = {"pipeline", "data_manifests"}
BELOW["reports"] = {"features", "models", *BELOW["models"]}
BELOW["flows"] = {"reports", *BELOW["reports"]}
BELOW["cli"] = {"flows", *BELOW["flows"]}


def imports(path):
    package = ["emofeat", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield [*base, *(node.module.split(".") if node.module else []), alias.name]


@pytest.mark.parametrize("layer", BELOW)
def test_imports_go_one_way(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for name in imports(path):
            if name[0] == "emofeat":
                assert name[1] in {layer, *BELOW[layer]}, path
            elif layer != "flows":
                assert name[0] not in {"prefect", "prefect_dask", "dask", "distributed"}, path


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("cli", "numpy pydantic h5py"),
        ("pipeline", "torch av prefect cv2"),
        ("flows", "torch prefect distributed transformers"),
        ("models.training", "av transformers prefect"),
    ],
)
def test_what_an_import_leaves_out(module, absent):
    code = f"import sys, emofeat.{module}; print(*sys.modules.keys() & {absent.split()})"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split() == []


def test_no_modules_import_each_other():
    needs = {}
    for path in (path for layer in BELOW for path in (ROOT / layer).rglob("[!_]*.py")):
        module = ("emofeat", *path.relative_to(ROOT).with_suffix("").parts)
        needs[module] = {tuple(name[:end]) for name in imports(path) for end in (-1, None)}
    TopologicalSorter({module: needed & needs.keys() for module, needed in needs.items()}).prepare()


def test_openvino_cannot_reach_its_telemetry(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def exit_code(code):
        return subprocess.run([sys.executable, "-P", "-c", code], capture_output=True).returncode

    assert exit_code("import openvino") == 1
    assert exit_code("from emofeat.features.networks.runtime import _core; _core()") == 0
