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
    with pytest.raises(ImportError, match=rf"needs {package}.*jaxauc\[{extra}\]"):
        getattr(jaxauc, extra)
