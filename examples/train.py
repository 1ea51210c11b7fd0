"""Trains a Flax Linen model with Optax, and carries the AUC through the jitted steps.

The batch is sharded over every device present. The data is the Wisconsin breast cancer set, which
ships inside scikit-learn.
"""

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training import train_state
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from sklearn import datasets, metrics, model_selection, preprocessing

import jaxauc

EPOCHS = 4
BATCH = 16 * jax.device_count()
mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))


class TrainState(train_state.TrainState):
    train_auc: jaxauc.State
    test_auc: jaxauc.State


def batches(features, labels):
    """Batches of one size. The last is padded, and its mask says which rows are real."""
    for start in range(0, len(labels), BATCH):
        rows = np.arange(start, start + BATCH)
        real = rows < len(labels)
        batch = features[rows * real], labels[rows * real], real
        yield jax.device_put(batch, NamedSharding(mesh, PartitionSpec("data")))


@jax.jit
def train_step(state, features, labels, mask):
    def loss(params):
        logits = state.apply_fn(params, features)[:, 0]
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean(where=mask), logits

    grads, logits = jax.grad(loss, has_aux=True)(state.params)
    auc = jaxauc.update(state.train_auc, labels, logits, mask=mask)
    return state.apply_gradients(grads=grads, train_auc=auc), logits


@jax.jit
def test_step(state, features, labels, mask):
    logits = state.apply_fn(state.params, features)[:, 0]
    return state.replace(test_auc=jaxauc.update(state.test_auc, labels, logits, mask=mask)), logits


def run_epoch(step, state, features, labels):
    """The state after a pass, and scikit-learn's AUC, for which every logit has to be kept."""
    kept = []
    for batch in batches(features, labels):
        state, logits = step(state, *batch)
        kept.append(np.asarray(logits))
    return state, metrics.roc_auc_score(labels, np.concatenate(kept)[: len(labels)])


def report(name, auc, exact, rows):
    value, (lower, upper) = jaxauc.compute(auc), jaxauc.bounds(auc)
    print(
        f"  {name:5} AUC {value:.6f}  bounds [{lower:.6f}, {upper:.6f}]  scikit-learn {exact:.6f}"
    )
    totals = jaxauc.totals(auc)
    assert lower <= exact <= upper and totals.positives + totals.negatives == rows


def main():
    x_train, x_test, y_train, y_test = model_selection.train_test_split(
        *datasets.load_breast_cancer(return_X_y=True), random_state=0
    )
    scale = preprocessing.StandardScaler().fit(x_train).transform
    x_train, x_test = scale(x_train), scale(x_test)

    model = nn.Sequential([nn.Dense(32), nn.relu, nn.Dense(1)])
    state = TrainState.create(
        apply_fn=model.apply,
        params=model.init(jax.random.key(0), x_train[:1]),
        tx=optax.adam(3e-3),
        train_auc=jaxauc.init(),
        test_auc=jaxauc.init(),
    )
    state = jax.device_put(state, NamedSharding(mesh, PartitionSpec()))

    print(f"{jax.device_count()} {jax.default_backend()} device(s)")
    for epoch in range(1, EPOCHS + 1):
        state = state.replace(
            train_auc=jaxauc.reset(state.train_auc), test_auc=jaxauc.reset(state.test_auc)
        )
        state, train_exact = run_epoch(train_step, state, x_train, y_train)
        state, test_exact = run_epoch(test_step, state, x_test, y_test)
        print(f"epoch {epoch}")
        report("train", state.train_auc, train_exact, len(y_train))
        report("test", state.test_auc, test_exact, len(y_test))


if __name__ == "__main__":
    main()
