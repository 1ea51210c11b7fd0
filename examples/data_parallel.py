"""Data parallelism by sharded `jit`, `shard_map` and `pmap`, in each of the two patterns.

Replicated: every device holds the whole state, and the counts are summed at each step.
Per device: every device counts its own rows, and the states are summed once, at the end.
"""

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxauc

jax.config.update("jax_num_cpu_devices", 4)  # To have several devices on any machine.
DEVICES = jax.device_count()
mesh = jax.make_mesh((DEVICES,), ("data",))
replicated, sharded = NamedSharding(mesh, P()), NamedSharding(mesh, P("data"))


def stacked_states():
    """An empty state for each device, along a leading axis."""
    return jax.tree.map(lambda x: np.stack([x] * DEVICES), jaxauc.init())


def split(batch):
    return [x.reshape(DEVICES, -1) for x in batch]


def update_all(state, labels, scores):
    return jaxauc.update(state, labels, scores, axis_name="data")


def jit_replicated(batches):
    step = jax.jit(jaxauc.update)
    state = jax.device_put(jaxauc.init(), replicated)
    for batch in batches:
        state = step(state, *jax.device_put(batch, sharded))
    return jaxauc.compute(state)


def jit_per_device(batches):
    step = jax.jit(jax.vmap(jaxauc.update))
    states = jax.device_put(stacked_states(), sharded)
    for batch in batches:
        states = step(states, *jax.device_put(split(batch), sharded))
    return jaxauc.compute(jaxauc.merge(states, axis=0))


def shard_map_replicated(batches):
    specs = P(), P("data"), P("data")
    step = jax.jit(jax.shard_map(update_all, mesh=mesh, in_specs=specs, out_specs=P()))
    state = jax.device_put(jaxauc.init(), replicated)
    for batch in batches:
        state = step(state, *jax.device_put(batch, sharded))
    return jaxauc.compute(state)


def shard_map_per_device(batches):
    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P(None, "data"), out_specs=P())
    def evaluate(labels, scores):
        def step(state, batch):
            return jaxauc.update(state, *batch), None

        # The loop's state will differ between devices, so it has to start out marked as such.
        state = jax.lax.pcast(jaxauc.init(), "data", to="varying")
        state, _ = jax.lax.scan(step, state, (labels, scores))
        return jax.lax.psum(state, "data")

    epoch = [np.stack(column) for column in zip(*batches, strict=True)]
    return jaxauc.compute(evaluate(*jax.device_put(epoch, NamedSharding(mesh, P(None, "data")))))


def pmap_replicated(batches):
    step = jax.pmap(update_all, "data")
    copies = stacked_states()
    for batch in batches:
        copies = step(copies, *split(batch))
    return jaxauc.compute(jax.tree.map(lambda x: x[0], copies))


def pmap_per_device(batches):
    step = jax.pmap(jaxauc.update)
    states = stacked_states()
    for batch in batches:
        states = step(states, *split(batch))
    return jaxauc.compute(jaxauc.merge(states, axis=0))


def main():
    rng = np.random.default_rng(0)
    labels = rng.random((10, 1024 * DEVICES)) < 0.2
    scores = np.float32(rng.normal(size=labels.shape) + labels)
    one_device = float(jaxauc.compute(jaxauc.update(jaxauc.init(), labels, scores)))
    exact = float(jaxauc.compute(jaxauc.exact(labels, scores)))
    print(f"{'exact':22} {exact:.7f}\n{'one device':22} {one_device:.7f}")
    assert abs(one_device - exact) < 2e-5
    for run in (
        *(jit_replicated, shard_map_replicated, pmap_replicated),
        *(jit_per_device, shard_map_per_device, pmap_per_device),
    ):
        auc = float(run(list(zip(labels, scores, strict=True))))
        print(f"{run.__name__:22} {auc:.7f}")
        assert auc == one_device


if __name__ == "__main__":
    main()
