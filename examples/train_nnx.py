"""Trains a Flax NNX model with Optax, with the AUC in an `nnx.MultiMetric`."""

import numpy as np
import optax
from flax import nnx
from sklearn import datasets, model_selection, preprocessing
from sklearn.metrics import roc_auc_score

import jaxauc

EPOCHS = 4
BATCH = 32


def loss_and_logits(model, features, labels, mask):
    logits = model(features)[:, 0]
    return optax.sigmoid_binary_cross_entropy(logits, labels).mean(where=mask), logits


@nnx.jit
def train_step(model, optimizer, metrics, features, labels, mask):
    grads, logits = nnx.grad(loss_and_logits, has_aux=True)(model, features, labels, mask)
    optimizer.update(model, grads)
    metrics.update(labels=labels, logits=logits, mask=mask)
    return logits


@nnx.jit
def test_step(model, metrics, features, labels, mask):
    logits = model(features)[:, 0]
    metrics.update(labels=labels, logits=logits, mask=mask)
    return logits


def run_epoch(name, step, metrics, features, labels):
    metrics.reset()
    kept = []
    for start in range(0, len(labels), BATCH):
        rows = np.arange(start, start + BATCH)
        real = rows < len(labels)  # The last batch is padded.
        kept.append(step(metrics, features[rows * real], labels[rows * real], real))
    values = metrics.compute()
    exact = roc_auc_score(labels, np.concatenate(kept)[: len(labels)])
    print(f"  {name:5} AUC {values['auc']:.6f}  scikit-learn {exact:.6f}  PR {values['pr']:.6f}")
    lower, upper = jaxauc.bounds(metrics.auc.state)
    assert lower <= exact <= upper and abs(values["auc"] - exact) < 2e-4


def main():
    data = datasets.load_breast_cancer(return_X_y=True)
    x_train, x_test, y_train, y_test = model_selection.train_test_split(*data, random_state=0)
    scaler = preprocessing.StandardScaler().fit(x_train)
    train, test = (scaler.transform(x_train), y_train), (scaler.transform(x_test), y_test)

    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(30, 32, rngs=rngs), nnx.relu, nnx.Linear(32, 1, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)
    train_metrics, test_metrics = (
        nnx.MultiMetric(auc=jaxauc.nnx.AUC(), pr=jaxauc.nnx.AUC(curve="PR")) for _ in range(2)
    )
    for epoch in range(1, EPOCHS + 1):
        print(f"epoch {epoch}")
        run_epoch("train", lambda *args: train_step(model, optimizer, *args), train_metrics, *train)
        run_epoch("test", lambda *args: test_step(model, *args), test_metrics, *test)


if __name__ == "__main__":
    main()
