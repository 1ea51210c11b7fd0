import ast
import graphlib
import importlib
import os
import pathlib
import subprocess
import sys

import pytest

import jaxauc


def test_importing_needs_no_framework_and_starts_no_backend():
    code = (
        "import sys, jax, jaxauc\n"
        "jax.config.update('jax_num_cpu_devices', 2)\n"  # Raises once a backend has started.
        "assert not {'flax', 'keras', 'clu', 'matplotlib', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("extra", "package"),
    [("nnx", "flax"), ("clu", "clu"), ("keras", "keras"), ("plot", "matplotlib")],
)
def test_a_missing_extra_is_named(monkeypatch, extra, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"jaxauc.{extra}", raising=False)
    monkeypatch.delitem(vars(jaxauc), extra, raising=False)
    advice = rf"needs {package}.*jaxauc\[{extra}\]"
    assert not hasattr(jaxauc, extra)
    with pytest.raises(AttributeError, match=advice):
        getattr(jaxauc, extra)
    with pytest.raises(ImportError, match=advice):
        importlib.import_module(f"jaxauc.{extra}")


def test_an_nnx_that_does_not_import_names_the_versions_that_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "flax.nnx", None)
    monkeypatch.delattr(importlib.import_module("flax"), "nnx", raising=False)
    monkeypatch.delitem(sys.modules, "jaxauc.nnx", raising=False)
    with pytest.raises(ImportError, match=r"0\.12\.13 works with JAX 0\.12\.2"):
        importlib.import_module("jaxauc.nnx")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "tensorflow"])
def test_the_users_choice_of_a_keras_backend_stands(tmp_path, backend):
    (tmp_path / "keras.json").write_text(f'{{"backend": "{backend}"}}')
    environment = {k: v for k, v in os.environ.items() if k != "KERAS_BACKEND"}
    command = [sys.executable, "-c", "import jaxauc.keras; jaxauc.keras.AUC()"]
    result = subprocess.run(
        command, env=environment | {"KERAS_HOME": str(tmp_path)}, capture_output=True, text=True
    )
    assert result.returncode and "KERAS_BACKEND=jax" in result.stderr.splitlines()[-1]


ROOT = pathlib.Path(__file__).parents[1]
LAYERS = [
    "settings",
    "numerics",
    "inputs",
    "tally",
    "grids",
    "exact",
    "state",
    "readers",
    "statistics",
    "scikit_learn",
    "adapting",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    source = ROOT / "jaxauc" / "_src"
    paths = [*source.glob(f"{layer}.py"), *source.glob(f"{layer}/*.py")]
    assert paths
    allowed = [f"jaxauc._src.{name}." for name in LAYERS[: LAYERS.index(layer) + 1]]
    for path in paths:
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (f"{prefix}{alias.name}." for alias in node.names):
                    assert not name.startswith("jaxauc") or name.startswith(tuple(allowed)), path


def test_no_modules_import_each_other():
    paths = {
        ".".join(x.relative_to(ROOT).with_suffix("").parts): x for x in ROOT.glob("jaxauc/**/*.py")
    }
    imports = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom):
                imports[name] |= {node.module, *(f"{node.module}.{x.name}" for x in node.names)}
    assert set(paths) <= set(graphlib.TopologicalSorter(imports).static_order())


@pytest.mark.slow
def test_on_one_device():
    """The other tests see four."""
    chosen = (
        "state/test_counting.py::test_any_batching_and_order_gives_the_same_bits",
        "state/test_accumulation.py::test_a_batch_of_several_chunks",
    )
    command = [sys.executable, "-m", "pytest", "-q", *(ROOT / "tests" / name for name in chosen)]
    subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"}, check=True)
