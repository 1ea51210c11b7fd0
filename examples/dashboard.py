"""Trains a two-task click model on several devices, and logs its dashboard to TensorBoard.

    python examples/dashboard.py [folder]
    tensorboard --logdir folder

Each batch is scored before it is trained on. The last table is checked against scikit-learn.
"""

import sys
import tempfile

import jax
import numpy as np
import optax
from sklearn import metrics
from tensorboard.summary import Writer

import jaxauc

jax.config.update("jax_num_cpu_devices", 4)  # This gives any machine several devices.
TASKS, COUNTRIES = ["click", "purchase"], ["BR", "DE", "IN", "US"]
LOGS, STEPS_A_LOG, BATCH, FEATURES = 3, 40, 8192, 16
READERS = {
    "precision_at_1000": lambda x: jaxauc.precision_at_k(x, 1000),
    "ece": lambda x: jaxauc.calibration(x, from_logits=True, strategy="quantile").ece,
}
optimizer = optax.adam(0.1)


@jax.jit(donate_argnums=2)
def train_step(params, moments, auc, features, labels, countries):
    def loss(params):
        logits = features @ params["weights"] + params["biases"][countries]
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean(), logits

    grads, logits = jax.grad(loss, has_aux=True)(params)
    updates, moments = optimizer.update(grads, moments)
    auc = jaxauc.update(auc, labels, logits, slices=countries)
    return optax.apply_updates(params, updates), moments, auc, logits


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
    params = {"weights": np.zeros((FEATURES, 2)), "biases": np.zeros((len(COUNTRIES), 2))}
    start = params, optimizer.init(params), jaxauc.init(num_labels=2, num_slices=len(COUNTRIES))
    params, moments, auc = jax.device_put(start, jax.NamedSharding(mesh, jax.P()))

    writer, batches = Writer(folder), traffic(np.random.default_rng(0))
    for log in range(1, LOGS + 1):
        auc, seen = jaxauc.reset(auc), []
        for _ in range(STEPS_A_LOG):
            batch = jax.device_put(next(batches), jax.NamedSharding(mesh, jax.P("data")))
            params, moments, auc, logits = train_step(params, moments, auc, *batch)
            seen.append(jax.device_get((batch[1], logits, batch[2])))
        table = jaxauc.summary(auc, label_names=TASKS, slice_names=COUNTRIES, readers=READERS)
        rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
        for row in rows:
            for figure in "roc_auc", "average_precision", *READERS:
                tag = f"{figure}/{row['label']}/{row['slice']}"
                writer.add_scalar(tag, row[figure], log * STEPS_A_LOG)
    writer.close()

    labels, logits, countries = map(np.concatenate, zip(*seen, strict=True))
    for row in rows:
        kept = (np.take(COUNTRIES, countries) == row["slice"]) | (row["slice"] == "all")
        tasks = (np.array(TASKS) == row["label"]) | (row["label"] == "macro")
        expected = metrics.roc_auc_score(labels[kept][:, tasks], logits[kept][:, tasks])
        print(f"{row['slice']:4}{row['label']:9} AUC {row['roc_auc']:.5f}, exactly {expected:.5f}")
        assert abs(row["roc_auc"] - expected) < 1e-4


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
