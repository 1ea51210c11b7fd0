"""A run is killed mid-epoch on four devices, and resumes from its Orbax checkpoint on two.

It ends with the very AUC of a run that was never interrupted.
"""

import os
import signal
import subprocess
import sys
import tempfile

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import NamedSharding, PartitionSpec

import jaxauc

STEPS, SAVE_EVERY = 20, 5


def batch(step):
    rng = np.random.default_rng(step)
    labels = rng.random(1024) < 0.1
    return labels, np.float32(rng.normal(size=1024) + labels)


def run(directory, devices, killed_at):
    jax.config.update("jax_num_cpu_devices", devices)
    mesh = jax.make_mesh((devices,), ("data",), devices=jax.devices("cpu"))
    # The target gives a restored state its settings, and its place on today's devices.
    state = jax.device_put(jaxauc.init(), NamedSharding(mesh, PartitionSpec()))
    options = ocp.CheckpointManagerOptions(enable_async_checkpointing=False)
    with ocp.CheckpointManager(directory, options=options) as manager:
        done = manager.latest_step() or 0
        if done:
            state = manager.restore(done, args=ocp.args.StandardRestore(state))
        for step in range(done, STEPS):
            if step == killed_at:
                os.kill(os.getpid(), signal.SIGTERM)
            rows = jax.device_put(batch(step), NamedSharding(mesh, PartitionSpec("data")))
            state = jaxauc.update(state, *rows)
            if (step + 1) % SAVE_EVERY == 0:
                manager.save(step + 1, args=ocp.args.StandardSave(state))
    print(done, repr(float(jaxauc.compute(state))))


def launch(directory, devices, killed_at=-1):
    command = [sys.executable, __file__, directory, str(devices), str(killed_at)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, timeout=200)


def main():
    with tempfile.TemporaryDirectory() as directory:
        assert launch(directory, devices=4, killed_at=13).returncode != 0
        resumed_at, resumed = launch(directory, devices=2).stdout.split()[-2:]

    jax.config.update("jax_platforms", "cpu")
    state = jaxauc.init()
    for step in range(STEPS):
        state = jaxauc.update(state, *batch(step))
    uninterrupted = float(jaxauc.compute(state))
    exact = jaxauc.compute(jaxauc.exact(*zip(*map(batch, range(STEPS)), strict=True)))
    print(f"resumed at step {resumed_at}: {resumed}\nuninterrupted:      {uninterrupted!r}")
    assert resumed_at == "10" and float(resumed) == uninterrupted
    assert abs(uninterrupted - exact) < 2e-5


if __name__ == "__main__":
    run(sys.argv[1], *map(int, sys.argv[2:])) if sys.argv[1:] else main()
