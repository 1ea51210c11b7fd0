"""The sections on adapters, and on whole training steps."""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from contenders import installed, keras_metric, keras_peer, ours, rows, stepping
from results import exact_auc
from timing import against, duration, race, row, table

import jaxauc


def adapters():
    table("Adapters, jitted, on the default grid", "Call", "Rows", "Time, against Keras's update")
    for size in 256, 65_536:
        batch, steps = jax.device_put(rows(size)), {}
        if installed("keras"):
            steps["`keras.AUC`"] = keras_metric(jaxauc.keras.AUC(), batch)
        if installed("clu"):
            metric = jaxauc.clu.auc()

            def merge(state, labels, scores, metric=metric):
                return state.merge(metric.from_model_output(labels=labels, logits=scores))

            steps["`clu.auc`"] = stepping(merge, metric.empty(), batch)
        steps["`nnx.AUC`"] = nnx_step(batch)
        times = race(steps | keras_peer(batch))
        for name in steps:
            row(name, f"{size:,}", against(times, name, "Keras"))


def nnx_step(batch, **options):
    from flax import nnx

    metric = jaxauc.nnx.AUC(**options)

    @nnx.jit(donate_argnums=0)
    def call(metric, labels, scores, slices=None):
        metric.update(labels=labels, logits=scores, slices=slices)

    def step():
        call(metric, *batch)
        return metric.state

    return step


def epoch_of(metrics, num_labels, steps=200):
    """A function that fits batches of 64 to a model so small that Keras is most of a step."""
    import keras

    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(64 * steps, 16)))
    noise = rng.logistic(size=(len(x), num_labels))
    y = np.float32(x @ rng.normal(size=(16, num_labels)) + 2 * noise > 2)
    layers = keras.layers.Dense(32, "relu"), keras.layers.Dense(num_labels, "sigmoid")
    model = keras.Sequential([keras.Input((16,)), *layers])
    model.compile("adam", "binary_crossentropy", metrics=metrics)
    return lambda: model.fit(x, y, batch_size=64, verbose=0).history["loss"]


def overheads():
    table("Overheads", "What", "Figure")
    batch = jax.device_put(rows(8192))
    jax.clear_caches()
    start = time.perf_counter()
    jaxauc.compute(jaxauc.update(jaxauc.init(), *batch)).block_until_ready()
    row(
        "The first `init`, `update` and `compute`, compiling", duration(time.perf_counter() - start)
    )
    sliced = jaxauc.update(jaxauc.init(num_slices=12), *batch, slices=np.arange(8192) % 12)
    at_fpr = functools.partial(jaxauc.operating_point, max_fpr=0.1)
    readers = jaxauc.compute, jaxauc.average_precision, at_fpr
    start = time.perf_counter()
    for reader in *readers, jaxauc.roc_curve, jaxauc.confidence_interval, jaxauc.calibration:
        jax.block_until_ready(reader(sliced))
    row("The first calls of six readers, on 12 slices", duration(time.perf_counter() - start))
    for count in 1, 3:

        def step(state, *batch, readers=readers[:count]):
            state = jaxauc.update(state, *batch)
            return state, [reader(state) for reader in readers]

        state = jaxauc.init()
        jax.clear_caches()
        start = time.perf_counter()
        jax.jit(step).lower(state, *batch).compile()
        row(f"Compiling a step with {count} of those", duration(time.perf_counter() - start))
    batches = [rows(size) for size in range(1000, 1200)]
    start = time.perf_counter()
    jax.block_until_ready([exact_auc(*batch) for batch in batches])
    row(
        "`exact` and `compute` on each of 200 new lengths",
        duration((time.perf_counter() - start) / 200),
    )
    if installed("optax"):
        times = race(
            {name: mlp_step(with_auc=name == "with") for name in ("with", "without")}
            | {"alone": ours(batch)}
        )
        row("An Adam step of an MLP, 2.1M parameters, batch 8,192", duration(times["without"]))
        row("The same with `update`", f"{times['with'] / times['without'] - 1:+.1%}")
        row(
            "That `update` alone, as a share of the step",
            f"{times['alone'] / times['without']:.3%}",
        )


def mlp_step(*, with_auc):
    import optax

    rng, optimizer = np.random.default_rng(0), optax.adam(1e-4)
    shapes = (512, 1024), (1024, 1024), (1024, 512), (512, 1)
    params = [jnp.asarray(rng.normal(size=shape) / shape[0] ** 0.5) for shape in shapes]

    def loss(params, features, labels):
        for matrix in params[:-1]:
            features = jax.nn.relu(features @ matrix)
        logits = (features @ params[-1])[:, 0]
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean(), logits

    def step(carry, features, labels):
        params, moments, auc = carry
        grads, logits = jax.grad(loss, has_aux=True)(params, features, labels)
        updates, moments = optimizer.update(grads, moments)
        auc = jaxauc.update(auc, labels, logits) if with_auc else auc
        return optax.apply_updates(params, updates), moments, auc

    carry = params, optimizer.init(params), jaxauc.init()
    return stepping(step, carry, (np.float32(rng.normal(size=(8192, 512))), rows(8192)[0]))
