"""Trains a two-task click model on several devices, and logs its dashboard to TensorBoard.

    python examples/dashboard.py [folder]
    tensorboard --logdir folder

It logs the AUC by country, the AUC of the latest rows, normalised entropy and calibration. Each
batch is scored before it is trained on. At the end, the log is read back and checked.
"""

import sys
import tempfile
from typing import NamedTuple

import jax
import numpy as np
import optax
from sklearn import metrics
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.summary import Writer
from tensorboard.util.tensor_util import make_ndarray

import jaxauc
from jaxauc import log_loss

jax.config.update("jax_num_cpu_devices", 4)  # To have several devices on any machine.
TASKS, COUNTRIES = ["click", "purchase"], ["BR", "DE", "IN", "US"]
STEPS, LOG_EVERY, BATCH, WINDOW, FEATURES = 120, 40, 8192, 50_000, 16
optimizer = optax.adam(0.1)


class Metrics(NamedTuple):
    auc: jaxauc.State  # Since the last log, by country and task.
    loss: jaxauc.State  # Likewise.
    latest: jaxauc.Buffer


@jax.jit(donate_argnums=2)
def train_step(params, moments, seen, features, labels, countries):
    def loss(params):
        logits = features @ params["weights"] + params["biases"][countries]
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean(), logits

    grads, logits = jax.grad(loss, has_aux=True)(params)
    updates, moments = optimizer.update(grads, moments)
    seen = Metrics(
        jaxauc.update(seen.auc, labels, logits, slices=countries),
        log_loss.update(seen.loss, labels, logits, slices=countries),
        jaxauc.update(seen.latest, labels, logits),
    )
    return optax.apply_updates(params, updates), moments, seen, logits


def dashboard(seen):
    """Every figure by its tag. Each has a last axis for the tasks."""
    by_country = jaxauc.compute(seen.auc, average=None)
    calibration = jaxauc.calibration(jaxauc.pool(seen.auc), from_logits=True)
    return {f"auc/{country}": by_country[i] for i, country in enumerate(COUNTRIES)} | {
        "auc/latest": jaxauc.compute(seen.latest, average=None),
        "normalized_entropy": log_loss.normalized_entropy(jaxauc.pool(seen.loss), average=None),
        "calibration": calibration.ratio,
    }


def by_scikit_learn(labels, logits, countries):
    """The same figures for one task, from the rows since the last log."""
    chances, base_rate = 1 / (1 + np.exp(-np.float64(logits))), np.full(len(labels), labels.mean())
    return {
        f"auc/{country}": metrics.roc_auc_score(labels[countries == i], logits[countries == i])
        for i, country in enumerate(COUNTRIES)
    } | {
        "auc/latest": metrics.roc_auc_score(labels[-WINDOW:], logits[-WINDOW:]),
        "normalized_entropy": metrics.log_loss(labels, chances)
        / metrics.log_loss(labels, base_rate),
        "calibration": chances.sum() / labels.sum(),
    }


def traffic(rng):
    truth = rng.normal(size=(FEATURES, len(TASKS))) / 4
    biases = rng.normal([-2.5, -4], 0.4, (len(COUNTRIES), len(TASKS)))
    while True:
        features = rng.normal(size=(BATCH, FEATURES)).astype(np.float32)
        countries = rng.integers(len(COUNTRIES), size=BATCH, dtype=np.int32)
        logits = features @ truth + biases[countries]
        yield features, np.float32(rng.logistic(size=logits.shape) < logits), countries


def main(folder):
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (jax.sharding.AxisType.Auto,))
    shape = {"num_labels": len(TASKS), "num_slices": len(COUNTRIES)}
    seen = Metrics(
        jaxauc.init(**shape),
        log_loss.init(from_logits=True, **shape),
        jaxauc.init(window=WINDOW, num_labels=len(TASKS)),
    )
    params = {
        "weights": np.zeros((FEATURES, len(TASKS))),
        "biases": np.zeros((len(COUNTRIES), len(TASKS))),
    }
    carry = jax.device_put((params, optimizer.init(params), seen), jax.NamedSharding(mesh, jax.P()))

    writer, rows = Writer(folder), []
    for step, batch in zip(range(1, STEPS + 1), traffic(np.random.default_rng(0)), strict=False):
        *carry, logits = train_step(
            *carry, *jax.device_put(batch, jax.NamedSharding(mesh, jax.P("data")))
        )
        rows.append((batch[1], np.asarray(logits), batch[2]))
        if step % LOG_EVERY == 0:
            seen = carry[2]
            for tag, values in jax.device_get(dashboard(seen)).items():
                for task, value in zip(TASKS, values, strict=True):
                    writer.add_scalar(f"{task}/{tag}", value, step)
            carry[2] = seen._replace(auc=jaxauc.reset(seen.auc), loss=jaxauc.reset(seen.loss))
    writer.close()

    log = EventAccumulator(folder).Reload()
    labels, logits, countries = map(np.concatenate, zip(*rows[-LOG_EVERY:], strict=True))
    print(f"{'':30}{'logged':>10}{'expected':>10}")
    for i, task in enumerate(TASKS):
        for tag, expected in by_scikit_learn(labels[:, i], logits[:, i], countries).items():
            logged = make_ndarray(log.Tensors(f"{task}/{tag}")[-1].tensor_proto)
            print(f"{task + '/' + tag:30}{logged:10.5f}{expected:10.5f}")
            assert abs(logged - expected) < 1e-4


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
