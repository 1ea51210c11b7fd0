"""Compiles for an H100 with no GPU, counts each call's kernels, and fails if a rule is broken.

`make gpu-kernels` runs it. It needs a CUDA 13 toolkit. Autotuning needs a driver and is off, so a
real GPU may choose other kernels for sorts and products.
"""

import functools
import os
import re

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["KERAS_BACKEND"] = "jax"
os.environ["XLA_FLAGS"] = (
    "--xla_gpu_autotune_level=0 --xla_gpu_enable_cub_radix_sort=false "
    "--xla_gpu_enable_triton_gemm=false"
)

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.experimental import topologies
from timing import row, table

import jaxauc

H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "registers_per_core_limit": 65536,
    "registers_per_block_limit": 65536,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
}
ROWS = np.zeros(8192, np.float32)
READERS = {
    "compute": jaxauc.compute,
    "average_precision": jaxauc.average_precision,
    "partial_auc": functools.partial(jaxauc.partial_auc, max_fpr=0.1),
    "equal_error_rate": jaxauc.equal_error_rate,
    "bounds": jaxauc.bounds,
    "confidence_interval": jaxauc.confidence_interval,
    "calibration": jaxauc.calibration,
    "roc_curve": functools.partial(jaxauc.roc_curve, max_points=100),
    "confusion": functools.partial(jaxauc.confusion, thresholds=0.5),
    "operating_point": functools.partial(jaxauc.operating_point, max_fpr=0.1),
    "operating_point(max_fpr=[100 limits])": functools.partial(
        jaxauc.operating_point, max_fpr=np.linspace(0, 1, 100)
    ),
}


@functools.cache
def h100():
    jax.devices()  # The CUDA plugin loads with the first backend.
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    description = (
        'platform_name: "CUDA" device_description_str: "H100" dnn_version_info { major: 9 } '
        f"gpu_device_info {{ cuda_compute_capability {{ major: 9 }} {fields} }}"
    )
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=description, topology="1x1x1"
    )
    return jax.sharding.make_single_device_sharding(topology.devices[0])


def kernels_of(program, computation, choose):
    """How many a computation starts, if `choose` picks among the branches of each conditional."""
    body = re.search(rf"^{re.escape(computation)} .*?^}}", program, re.M | re.S)[0]
    count = len(re.findall(r" (?:fusion|custom-call|sort|copy)\(", body))
    for names in re.findall(r" conditional\(.*?\), (.*?)(?:, metadata=|$)", body, re.M):
        count += choose(kernels_of(program, name, choose) for name in re.findall(r"%[\w.]+", names))
    return count


def report(name, function, *arguments, donate=()):
    """Prints a row, and returns the most kernels that a call starts, and the program."""
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=h100()), arguments
    )
    text = jax.jit(function, donate_argnums=donate).lower(*shapes).compile().as_text()
    fewest, most = (kernels_of(text, "ENTRY", choose) for choose in (min, max))
    row(name, str(fewest), str(most))
    assert " while(" not in text, f"{name} has a loop"
    if donate:
        assert " conditional(" not in text, f"{name} has a branch"
        assert " copy(" not in text.partition("\nENTRY")[2], f"{name} copies an array"
    return most, text


def main():
    table(f"Compiled for an H100 by JAX {jax.__version__}", "Call", "Fewest kernels", "Most")
    update, state = functools.partial(report, donate=(0,)), jaxauc.init()
    peer = keras.metrics.AUC()
    variables = [variable.value for variable in peer.variables]
    most, _ = report("Keras's update", peer.stateless_update_state, variables, ROWS, ROWS, ROWS)

    def masked(state, labels, scores, mask):
        return jaxauc.update(state, labels, scores, mask=mask)

    def narrow(state, labels, scores):
        return jaxauc.update(state, labels, scores.astype(jnp.bfloat16))

    assert update("`update`", jaxauc.update, state, ROWS, ROWS)[0] <= most
    kernels, text = update("`update`, mask", masked, state, ROWS, ROWS, ROWS > 0)
    past_the_end = jax.tree.leaves(state)[0].size
    assert kernels <= most and f"constant({past_the_end})" in text, "absent rows issue atomics"
    update("`update`, weights", jaxauc.update, state, ROWS, ROWS, ROWS)
    assert "reduce-precision(" in update("`update`, bfloat16", narrow, state, ROWS, ROWS)[1]
    many = np.zeros((32, 1000), np.float32)
    peer = keras.metrics.AUC(multi_label=True, num_labels=1000)
    variables, batch = [variable.value for variable in peer.variables], (many,) * 3
    most, _ = report("Keras's, 1,000 labels", peer.stateless_update_state, variables, *batch)
    wide = jaxauc.init(num_labels=1000)
    assert update("`update`, 1,000 labels", jaxauc.update, wide, many, many)[0] <= most
    update("`update`, 1,000 labels, weights", jaxauc.update, wide, *batch)
    _, text = update(
        "`log_loss.update`", jaxauc.log_loss.update, jaxauc.log_loss.init(), ROWS, ROWS, ROWS
    )
    assert " scatter(" not in text, "log loss issues atomics"

    report("`compute`, 200 thresholds", jaxauc.compute, jaxauc.init(num_thresholds=200))
    report("`exact` and `compute`", lambda *x: jaxauc.compute(jaxauc.exact(*x)), ROWS, ROWS)
    for name, reader in READERS.items():
        report(f"`{name}`", reader, state)


if __name__ == "__main__":
    main()
