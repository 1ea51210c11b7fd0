"""JAX's transformations, modes and platforms, on one device."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import binormal, close, same, sigmoid, streamed

import jaxauc
from jaxauc import log_loss

LABELS, LOGITS = (x.reshape(4, 64) for x in binormal(256))
SCORES = sigmoid(LOGITS)
WEIGHTS = np.random.default_rng(0).random((4, 64), np.float32)
weightings = pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])


def read_everything(x):
    return (
        *(jaxauc.compute(x), jaxauc.compute(x, curve="PR"), jaxauc.average_precision(x)),
        *(jaxauc.bounds(x), jaxauc.bounds(x, curve="PR"), jaxauc.partial_auc(x, 0.1)),
        *(jaxauc.confidence_interval(x), jaxauc.totals(x), jaxauc.confusion(x, 0.5).f1),
        jaxauc.operating_point(x, max_fpr=0.1).tpr,
    )


def agree(a, b):
    chex.assert_tree_all_finite(a)
    chex.assert_trees_all_equal_shapes(a, b)
    chex.assert_trees_all_close(a, b, rtol=2e-6, atol=1e-6)


@weightings
@pytest.mark.slow
def test_scan_and_vmap(weights):
    whole, rows = streamed(LABELS, SCORES, weights), (LABELS, SCORES, weights)
    scanned, _ = jax.lax.scan(
        lambda s, batch: (jaxauc.update(s, *batch), None), jaxauc.init(), rows
    )
    stacked = jax.vmap(streamed)(*rows)
    twice = jax.vmap(jaxauc.update)(jaxauc.reset(stacked), *rows)
    for state in scanned, jaxauc.merge(stacked, axis=0), jaxauc.merge(twice, axis=0):
        (same if weights is None else agree)(jaxauc.compute(state), jaxauc.compute(whole))
    first = streamed(*jax.tree.map(lambda x: x[0], rows))
    close(jax.vmap(jaxauc.compute)(stacked)[0], jaxauc.compute(first))
    exact = jax.vmap(lambda *batch: jaxauc.compute(jaxauc.exact(*batch)))(*rows)
    close(exact[0], jaxauc.compute(jaxauc.exact(*jax.tree.map(lambda x: x[0], rows))))


@pytest.mark.parametrize("source", [streamed, jaxauc.exact])
@pytest.mark.slow
def test_readers_under_jit(source):
    inside = jax.jit(lambda *rows: read_everything(source(*rows)))(LABELS, SCORES, WEIGHTS)
    agree(inside, read_everything(source(LABELS, SCORES, WEIGHTS)))


def test_a_concrete_exact_result_under_jit():
    x = jaxauc.exact(LABELS, SCORES)
    expected = jaxauc.partial_auc(x, 0.2)
    close(jax.jit(jaxauc.partial_auc)(x, 0.2), expected)
    close(jax.jit(lambda limit: jaxauc.partial_auc(x, limit))(0.2), expected)
    close(jax.jit(lambda: jaxauc.partial_auc(x, 0.2))(), expected)
    assert np.isnan(jax.jit(jaxauc.partial_auc)(x, 1.2))


def test_no_gradient_flows():
    def loss(scale):
        rows = LABELS, SCORES * scale, WEIGHTS * scale
        state = streamed(*rows)
        metrics = jaxauc.totals(state).positives + jaxauc.compute(jaxauc.exact(*rows))
        return 3 * scale + metrics + log_loss.compute(
            log_loss.update(log_loss.init(), *rows)
        ), state

    gradient, state = jax.grad(loss, has_aux=True)(1.0)
    assert gradient == 3
    same(state, streamed(LABELS, SCORES, WEIGHTS))


@weightings
def test_a_donating_loop_traces_once(weights):
    chex.clear_trace_counter()

    @chex.assert_max_traces(1)
    def step(state):
        return jaxauc.update(state, LABELS, SCORES, weights)

    step, state = jax.jit(step, donate_argnums=0), jaxauc.init()
    for _ in range(2):
        donated = jaxauc.decay(step(step(state)), 0.5)
        state = jaxauc.reset(step(donated))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(donated))


@pytest.mark.parametrize("mode", [jax.debug_nans, jax.enable_x64])
def test_modes(mode):
    weights = WEIGHTS
    expected = read_everything(streamed(LABELS, SCORES, weights))
    with mode(True):
        state = streamed(LABELS, jnp.asarray(SCORES, float), weights)
        assert {leaf.dtype for leaf in jax.tree.leaves(state)} == {np.dtype("float32")}
        agree(read_everything(jaxauc.decay(state, 1.0) + jaxauc.init()), expected)
        loss = log_loss.compute(log_loss.update(log_loss.init(), LABELS, SCORES, weights))
        assert loss.dtype == np.float32


def test_no_implicit_transfers():
    rows = jax.device_put((LABELS, SCORES, WEIGHTS))
    expected = read_everything(streamed(*rows)), jaxauc.compute(jaxauc.exact(*rows))
    with jax.transfer_guard("disallow"):
        state = jaxauc.decay(jaxauc.update(jaxauc.reset(jaxauc.init()), *rows), 1.0)
        actual = read_everything(state + jaxauc.init()), jaxauc.compute(jaxauc.exact(*rows))
        jaxauc.check(state)
    agree(actual, expected)


def lowered(platform, function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def loops_or_leaves_the_device(text):
    return re.search(r"callback|stablehlo\.(while|infeed|outfeed|send|recv)", text)


def branches(text):
    # `platform_dependent` leaves a `case` of one branch, and one among constants that selects it.
    constant = (
        r"\s*\S+ = stablehlo.constant \S+ : tensor<i32>\s+stablehlo.return \S+ : tensor<i32>\s*"
    )
    return "stablehlo.if" in text or "}, {" in re.sub(
        rf"\({{{constant}(}}, {{{constant})*}}\)", "", text
    )


@pytest.mark.parametrize(
    ("finds", "function"),
    [
        (branches, lambda x: jax.lax.cond(x > 0, jnp.sin, jnp.cos, x)),
        (loops_or_leaves_the_device, lambda x: jax.lax.while_loop(lambda x: x < 9, jnp.exp, x)),
        (loops_or_leaves_the_device, lambda x: jax.pure_callback(np.sin, x, x)),
    ],
)
def test_the_search_of_a_program_finds_a_branch_a_loop_and_a_callback(finds, function):
    assert finds(lowered("cpu", function, np.float32(1)))


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("options", [{}, {"num_thresholds": 200}, {"thresholds": [0.1, 0.7]}])
@weightings
def test_lowers_for_accelerators_with_no_callback_or_loop(platform, options, weights):
    def step(state, *rows):
        loss = log_loss.update(log_loss.init(), *rows)
        return jaxauc.update(state, *rows), loss, jaxauc.compute(jaxauc.exact(*rows))

    text = lowered(platform, step, jaxauc.init(**options), LABELS, SCORES, weights)
    assert not loops_or_leaves_the_device(text) and not branches(text)
    assert ("f64" in text) == (platform == "cuda")
    if weights is None:
        text = lowered(platform, jaxauc.compute, jaxauc.init(**options))
        assert not loops_or_leaves_the_device(text)
        # Only the default grid has a short way, for smooth scores.
        assert branches(text) == (not options)


@pytest.mark.parametrize(
    ("start", "read"),
    [
        (lambda: jaxauc.init(resolution="low"), jaxauc.totals),
        (lambda: jaxauc.init(thresholds=[0.3, 0.6], num_labels=4), jaxauc.compute),
        (log_loss.init, log_loss.compute),
    ],
)
@weightings
@pytest.mark.slow
def test_export_with_a_symbolic_batch_size(start, read, weights):
    def step(state, *rows):
        state = jaxauc.update(state, *rows)
        return state, read(state), jaxauc.compute(jaxauc.exact(*rows))

    rows = jax.tree.map(np.transpose, (LABELS, SCORES, weights))
    shapes = jax.export.symbolic_args_specs(rows, "batch, _")
    exported = jax.export.export(jax.jit(step), platforms=("cpu", "tpu"))(start(), *shapes)
    call = jax.export.deserialize(exported.serialize()).call
    for length in 9, 64:
        batch = jax.tree.map(lambda x, length=length: x[:length], rows)
        (state, *figures), (expected, *expected_figures) = (
            call(start(), *batch),
            step(start(), *batch),
        )
        agree((jaxauc.totals(state), figures), (jaxauc.totals(expected), expected_figures))


@pytest.mark.slow
def test_a_reader_exports():
    state = streamed(LABELS, SCORES)
    exported = jax.export.export(jax.jit(jaxauc.confidence_interval))(state)
    agree(
        jax.export.deserialize(exported.serialize()).call(state), jaxauc.confidence_interval(state)
    )


def test_sum_merges():
    states = [streamed(*rows) for rows in zip(LABELS, SCORES, strict=True)]
    same(sum(states), streamed(LABELS, SCORES))
    with pytest.raises(TypeError):
        1 + states[0]
