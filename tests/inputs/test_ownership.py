"""No function reads a caller's NumPy array after it has returned, or keeps one.

JAX runs a call some time after it returns, and on a CPU it uses an aligned NumPy array in place.
"""

import mmap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics
from support import binormal, close, same, sigmoid

import jaxauc
from jaxauc import log_loss

ROWS = 2**16
LABELS, LOGITS = binormal(ROWS)
LABELS, SCORES = np.int32(LABELS), sigmoid(LOGITS)


def aligned(array):
    """A copy that starts on a page of memory, so that JAX need not copy it."""
    copy = np.frombuffer(mmap.mmap(-1, array.nbytes), array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("options", [{}, {"capacity": 20 * ROWS}])
def test_a_loader_may_refill_its_arrays(options):
    labels, scores = (x.reshape(20, ROWS) for x in binormal(20 * ROWS))
    state, reused = jaxauc.init(**options), (aligned(labels[0]), aligned(scores[0]))
    for batch in zip(labels, scores, strict=True):
        reused[0][:], reused[1][:] = batch
        state = jaxauc.update(state, *reused)
    close(jaxauc.totals(state), [labels.sum(), (~labels).sum(), 0], 0)
    close(jaxauc.compute(state), metrics.roc_auc_score(labels.ravel(), scores.ravel()), 2e-6)


@jax.jit
def _busy(x):
    return jax.lax.fori_loop(0, 300, lambda _, x: jnp.sin(x), x)


def assert_lets_go(function, *arguments):
    """Overwriting the arguments as soon as `function` returns does not change its result."""
    arguments = jax.tree.map(np.array, arguments)
    expected = jax.tree.map(np.array, function(*arguments))
    reused = jax.tree.map(aligned, arguments)
    _busy(jnp.zeros(20_000))  # The calls that follow must queue behind this one.
    result = function(*reused)
    for array in jax.tree.leaves(reused):
        array.fill(0)
    same(jax.tree.map(np.array, result), expected)


def one_hot():
    return np.eye(2, dtype=np.float32)[LABELS], np.stack([-LOGITS, LOGITS], 1)


def mapped(labels, scores):
    def step(_):
        return jaxauc.update(jaxauc.init(), labels, scores, axis_name="x")

    return jax.vmap(step, axis_name="x")(jnp.zeros(2))


BATCH_CALLS = {
    "update": lambda y, s: jaxauc.update(jaxauc.init(), y, s),
    "weights and mask": lambda y, s: jaxauc.update(jaxauc.init(), LABELS, SCORES, s > 0, mask=y),
    "slices": lambda y, s: jaxauc.update(jaxauc.init(num_slices=2), y, s, slices=y),
    "beside a JAX array": lambda y, s: jaxauc.update(jaxauc.init(), y, jnp.array(SCORES)),
    "groups": lambda y, s: jaxauc.update(jaxauc.init(window=ROWS, grouped=True), y, s, groups=y),
    "log loss": lambda y, s: log_loss.update(log_loss.init(num_labels=1), y, s),
    "axis_name": mapped,
    "exact": jaxauc.exact,
    "exact beside a tracer": lambda y, s: jax.vmap(lambda x: jaxauc.exact(y, x))(SCORES[None]),
    "thresholds": lambda y, s: jaxauc.confusion(jaxauc.exact(y, s), s[:9]),
}


@pytest.mark.parametrize("name", BATCH_CALLS)
def test_batches(name):
    assert_lets_go(BATCH_CALLS[name], LABELS, SCORES)


def test_a_batch_that_is_refilled_while_jit_traces():
    def step(state):
        labels, scores = np.array([0, 1]), np.float32([0.1, 0.2])
        state = jaxauc.update(state, labels, scores)
        labels[:], scores[:] = [1, 0], [0.3, 0.4]
        return jaxauc.update(state, labels, scores)

    assert jaxauc.compute(jax.jit(step)(jaxauc.init())) == 0.5


STATE_CALLS = {
    "update": lambda x: jaxauc.update(x, [[0, 1]], [[0.5, 0.5]]),
    "merge": lambda x: jaxauc.merge(x, x),
    "merge of one": jaxauc.merge,
    "sum of one": lambda x: sum([x]),
    "select": lambda x: jaxauc.select(x, label=1),
    "pool": jaxauc.pool,
    "from_checkpoint": lambda x: jaxauc.from_checkpoint(x._asdict()),
}


@pytest.mark.parametrize("options", [{}, {"capacity": 2 * ROWS}])
@pytest.mark.parametrize("name", STATE_CALLS)
def test_states_that_were_restored_as_numpy_arrays(name, options):
    state = jaxauc.update(jaxauc.init(num_labels=2, **options), *one_hot())
    assert_lets_go(STATE_CALLS[name], state)


def test_decay():
    state = jaxauc.update(jaxauc.init(), LABELS, SCORES)
    assert_lets_go(jaxauc.decay, state, np.float32(0.5))


@pytest.mark.usefixtures("standard_promotion")
@pytest.mark.parametrize(
    "options", [{"num_classes": 2, "from_logits": True}, {"label_weights": [1, 2]}]
)
@pytest.mark.slow
def test_keras(options):
    def counted(labels, scores, weights):
        metric.reset_state()
        metric.update_state(labels, scores, weights)
        return metric.state

    metric = jaxauc.keras.AUC(**options)
    assert_lets_go(counted, *one_hot(), np.float32(1 + LABELS))


def test_clu():
    metric = jaxauc.clu.auc(num_classes=2)
    assert_lets_go(lambda y, z: metric.from_model_output(labels=y, logits=z).state, *one_hot())

    def merged_later():
        labels, logits = one_hot()
        batch = metric.from_model_output(labels=labels, logits=logits)
        logits[:] = 0
        return metric.empty().merge(batch)

    close(jax.jit(merged_later)().compute(), metrics.roc_auc_score(LABELS, LOGITS), 1e-5)


def test_nnx():
    metric = jaxauc.nnx.AUC(num_classes=2)

    def counted(labels, logits):
        metric.reset()
        metric.update(labels=labels, logits=logits)
        return metric.state

    def loaded(state):
        metric.load(state)
        return metric.state

    assert_lets_go(counted, *one_hot())
    assert_lets_go(loaded, counted(*one_hot()))
