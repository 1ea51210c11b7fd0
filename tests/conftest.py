import os
import pathlib

import jax
import pytest

os.environ["KERAS_BACKEND"] = "jax"
os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", int(os.environ.get("JAX_NUM_CPU_DEVICES", 4)))
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")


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
