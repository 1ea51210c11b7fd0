"""The inputs and the contenders. A peer that is not installed is left out."""

import functools
import importlib
import os

import jax
import jax.numpy as jnp
import numpy as np
from timing import carrying, installed
from whole_job import to_torch

import jaxauc

os.environ["KERAS_BACKEND"] = "jax"


def rows(*shape, kind="spread", prevalence=0.3):
    """Labels and scores, on the host."""
    rng = np.random.default_rng(0)
    labels = rng.random(shape) < prevalence
    scores = np.float32(1 / (1 + np.exp(0.6 - 1.2 * labels - rng.normal(size=shape))))
    if kind == "peaked":
        scores[rng.random(shape) < 0.95] = 1e-3
    if kind == "far logits":
        scores = 1.5 * np.log(scores / (1 - scores)) - 8
    if kind == "sorted":
        order = scores.argsort()
        labels, scores = labels[order], scores[order]
    return np.int32(labels), scores


def stepping(update, state, batch, interface="donated"):
    """A step that calls `update` through an interface. A "scan" step holds 16 updates."""
    if interface == "scan":
        stream = jax.tree.map(lambda x: jnp.stack([x] * 16), batch)

        def scan(state, stream):
            return jax.lax.scan(lambda state, batch: (update(state, *batch), None), state, stream)[
                0
            ]

        return carrying(jax.jit(scan, donate_argnums=0), state, stream)
    if interface == "sharded":
        mesh = jax.make_mesh((jax.device_count(),), ("data",), (jax.sharding.AxisType.Auto,))
        state = jax.device_put(state, jax.NamedSharding(mesh, jax.P()))
        batch = jax.device_put(batch, jax.NamedSharding(mesh, jax.P("data")))
        return carrying(jax.jit(update, donate_argnums=0), state, *batch)
    if interface != "eager":
        update = jax.jit(update, donate_argnums=() if interface == "undonated" else 0)
    return carrying(update, state, *jax.device_put(batch))


def ours(batch, interface="donated", **options):
    def masked(state, labels, scores, mask):
        return jaxauc.update(state, labels, scores, mask=mask)

    update = masked if batch[-1].dtype == bool else jaxauc.update
    return stepping(update, jaxauc.init(**options), batch, interface)


def keras_metric(metric, batch, interface="donated", classes=None):
    def update(state, labels, *rest):
        labels = labels if classes is None else jax.nn.one_hot(labels, classes)
        return metric.stateless_update_state(state, labels, *rest)

    return stepping(update, [jnp.zeros(v.shape) for v in metric.variables], batch, interface)


def keras_peer(batch, interface="donated", classes=None, **options):
    """`{"Keras": step}`, for `keras.metrics.AUC().stateless_update_state`."""
    if not installed("keras"):
        return {}
    import keras

    return {"Keras": keras_metric(keras.metrics.AUC(**options), batch, interface, classes)}


def other_streaming_peers(batch):
    steps = {}
    if installed("metrax"):
        import metrax

        def update(state, labels, scores):
            return state.merge(metrax.AUCROC.from_model_output(scores, labels))

        state = jax.tree.map(jnp.copy, metrax.AUCROC.from_model_output(batch[1][:9], batch[0][:9]))
        steps["metrax"] = stepping(update, state, batch)
    if installed("torchmetrics"):
        from torchmetrics.classification import BinaryAUROC

        labels, scores = to_torch(*batch)
        metric = BinaryAUROC(thresholds=200, validate_args=False).to(scores.device)

        def step():
            metric.update(scores, labels)
            return metric.confmat[0, 0, 0].item()  # Waits for a GPU.

        steps["torchmetrics"] = step
    return steps


def exact_peers(labels, scores):
    steps = {}
    for name, module, function in [
        ("scors", "scors", "roc_auc"),
        ("rapidstats", "rapidstats.metrics", "roc_auc"),
        ("scikit-learn", "sklearn.metrics", "roc_auc_score"),
    ]:
        if installed(module.split(".")[0]):
            function = getattr(importlib.import_module(module), function)
            steps[name] = functools.partial(function, labels == 1, scores)
    return steps
