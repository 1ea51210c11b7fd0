"""Several hosts with uneven shards, each of which reads the same global AUC.

Run with no arguments, this starts the hosts as processes on 127.0.0.1.
"""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxauc

SHARD_SIZES = (5000, 1200, 3100)
BATCH_PER_HOST = 512


def shard(host):
    """A host's own rows. Their scores differ in scale, so no mean of per-host AUCs would do."""
    rng = np.random.default_rng(host)
    labels = rng.random(SHARD_SIZES[host]) < 0.3
    return labels, np.float32(rng.normal(size=len(labels)) + labels + host)


def run_host(address, host):
    jax.distributed.initialize(
        coordinator_address=address,
        coordinator_bind_address=address,
        num_processes=len(SHARD_SIZES),
        process_id=host,
        cluster_detection_method="deactivate",
    )
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    sharded = NamedSharding(mesh, PartitionSpec("data"))
    labels, scores = shard(host)

    state = jax.jit(jaxauc.init, out_shardings=NamedSharding(mesh, PartitionSpec()))()
    # Every host takes the same number of steps. One that has run out of rows masks its batch.
    for start in range(0, max(SHARD_SIZES), BATCH_PER_HOST):
        rows = np.arange(start, start + BATCH_PER_HOST)
        real = rows < len(labels)
        local = labels[rows * real], scores[rows * real], real
        # Without this, each host would count only its own rows.
        y, s, mask = (jax.make_array_from_process_local_data(sharded, x) for x in local)
        state = jaxauc.update(state, y, s, mask=mask)

    totals = jaxauc.totals(state)
    assert float(totals.positives) + float(totals.negatives) == sum(SHARD_SIZES)
    auc = float(jaxauc.compute(state))
    assert f"auc={auc:.4f}" in repr(state)
    print(f"AUC {auc!r}")
    read_sharded_arrays(sharded, host)
    jax.distributed.shutdown()


def read_sharded_arrays(sharded, host):
    """Outside jit, a reader gathers what is split over the hosts, so every host must call it."""
    num_labels = jax.device_count()
    state = jax.jit(lambda: jaxauc.init(num_labels=num_labels), out_shardings=sharded)()
    # The first label is ranked perfectly, and the others backwards.
    labels = np.eye(num_labels)[[0]] == np.array([[1], [0]])
    state = jaxauc.update(state, labels, np.array([[0.8], [0.3]]).repeat(num_labels, 1))
    assert not jax.tree.leaves(state)[0].is_fully_replicated
    assert jaxauc.compute(state, average=None).tolist() == [1] + [0] * (num_labels - 1)

    def of_all_hosts(*pair):
        local = np.tile(np.float32(pair), jax.local_device_count())
        return jax.make_array_from_process_local_data(sharded, local)

    assert jaxauc.roc_auc_score(of_all_hosts(0, 1), of_all_hosts(host, 9)) == 1
    try:
        jaxauc.roc_auc_score(of_all_hosts(0, 1), of_all_hosts(np.nan if host == 2 else 0, 9))
    except ValueError as error:
        assert "NaN" in str(error)
    else:
        raise AssertionError("Every host should hear of another's NaN.")


def main():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [
        subprocess.Popen(
            [sys.executable, __file__, address, str(host)],
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for host in range(len(SHARD_SIZES))
    ]
    try:
        outputs = [process.communicate(timeout=200)[0] for process in hosts]
    finally:
        for process in hosts:
            process.kill()

    jax.config.update("jax_platforms", "cpu")
    rows = [np.concatenate(x) for x in zip(*map(shard, range(len(hosts))), strict=True)]
    alone = float(jaxauc.compute(jaxauc.update(jaxauc.init(), *rows)))
    print(f"one process: AUC {alone!r}")
    assert abs(alone - jaxauc.compute(jaxauc.exact(*rows))) < 2e-5
    for host, output in enumerate(outputs):
        (line,) = (line for line in output.splitlines() if line.startswith("AUC"))
        print(f"host {host}:      {line}")
        assert line == f"AUC {alone!r}"


if __name__ == "__main__":
    run_host(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
