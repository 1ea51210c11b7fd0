import gc
import os
import pathlib

# The workers already fill the cores, so NumPy's own threads would only get in their way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import jax
import pytest

# Tracing makes many objects, and each collection would walk through all that JAX has cached.
gc.set_threshold(200_000)

os.environ["KERAS_BACKEND"] = "jax"
os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", int(os.environ.get("JAX_NUM_CPU_DEVICES", 4)))
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

# The workers share compiled programs, and so do later runs.
jax.config.update("jax_compilation_cache_dir", str(pathlib.Path(__file__).parents[1] / "build/jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

# Nearly all the time goes to compiling. XLA still rewrites each program as it does for users, and
# only the machine code is rough. `.ci/run` runs the slow tests with none of this.
if not os.environ.get("JAXAUC_OPTIMIZE"):
    jax.config.update("jax_traceback_in_locations_limit", 0)
    os.environ["XLA_FLAGS"] = " ".join(
        [
            os.environ.get("XLA_FLAGS", ""),
            "--xla_backend_optimization_level=0",
            "--xla_llvm_disable_expensive_passes=true",
            "--xla_cpu_parallel_codegen_split_count=1",
        ]
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("four_devices") and jax.device_count() != 4:
        pytest.skip("It needs four devices")


@pytest.fixture(autouse=True, scope="module")
def room_for_kernels():
    """Each compiled kernel keeps a few memory maps, and Linux ends a process that has 65,530."""
    maps = pathlib.Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


@pytest.fixture
def standard_promotion():
    """JAX's default rules, which other libraries' code needs."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture
def reference_data():
    """The folder of published data sets, which are not ours to ship."""
    if "JAXAUC_REFERENCE_DATA" not in os.environ:
        pytest.skip("JAXAUC_REFERENCE_DATA is not set")
    return pathlib.Path(os.environ["JAXAUC_REFERENCE_DATA"])
