import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics
from support import (
    S,
    Y,
    binormal,
    buffered,
    close,
    every_source,
    nan_because,
    pairwise_auc,
    same,
    sigmoid,
    streamed,
)

import jaxauc

READERS = [
    *(jaxauc.compute, jaxauc.average_precision, jaxauc.bounds, jaxauc.confidence_interval),
    *(jaxauc.confusion, jaxauc.roc_curve, jaxauc.pr_curve, jaxauc.operating_point),
    jaxauc.equal_error_rate,
    functools.partial(jaxauc.partial_auc, max_fpr=0.1),
    functools.partial(jaxauc.confusion, thresholds=0.5),
]
INVALID = {
    "1 rows have a NaN score": (Y, [0.2, np.nan, 0.6, 0.8], None, None),
    "2 rows have a negative label.*labels == 1.*mask=": (2 * Y - 1, S, None, None),
    "2 rows have a label above 1": (Y + 1, S, None, None),
    "4 rows have a label.*swapped": (S, Y, None, None),
    "1 rows have a label that is NaN": ([0, 1, 0, np.nan], S, None, None),
    "3 rows have a negative, infinite or NaN weight": (Y, S, [1, -1, np.inf, np.nan], None),
    "1 rows have a mask": (Y, S, None, [1, 1, 0.5, 0]),
}


@every_source
@pytest.mark.parametrize("cause", INVALID)
def test_invalid_rows_are_counted_by_cause(source, cause):
    *rows, mask = INVALID[cause]
    x = source(*rows, mask=mask)
    nan_because(cause, jaxauc.compute, x)
    assert jaxauc.totals(x).invalid == int(cause[0])
    with pytest.raises(ValueError, match=cause):
        jaxauc.check(x)


@every_source
@pytest.mark.parametrize("reader", READERS)
def test_every_reader_gives_nan_after_an_invalid_row(source, reader):
    nan_because("negative label", reader, source([0, 1, 0, 1, -1], [*S, 0.5]))


@every_source
@pytest.mark.parametrize(("labels", "scores", "mask"), [([], [], None), (Y, S, False)])
def test_no_rows(source, labels, scores, mask):
    x = source(labels, scores, mask=mask)
    for reader in jaxauc.compute, jaxauc.bounds, jaxauc.operating_point:
        nan_because("no rows", reader, x)
    assert jaxauc.confusion(x, 0.5) == (0.5, 0, 0, 0, 0)


def test_an_invalid_row_loses_nothing():
    state = jaxauc.update(streamed([2], [0.5]), Y, S)
    assert jaxauc.totals(state) == (2, 2, 1)
    nan_because("1 rows have a label above 1", jaxauc.compute, jaxauc.decay(state, 0.01))
    assert jaxauc.compute(jaxauc.update(jaxauc.reset(state), Y, S)) == 0.75


@pytest.mark.parametrize(
    ("start", "read"),
    [(jaxauc.init, jaxauc.compute), (jaxauc.log_loss.init, jaxauc.log_loss.compute)],
)
@pytest.mark.slow
def test_a_decayed_state_recovers_from_an_invalid_row(start, read):
    def step(state, _):
        state = jaxauc.update(jaxauc.decay(state, 0.9), Y, S)
        return state, read(state)

    end, values = jax.lax.scan(step, jaxauc.update(start(), [2], [0.5]), length=100)
    # 0.9 ** 66 is the first power under 2 ** -10.
    assert np.isnan(values[:65]).all()
    close(values[65:], read(jaxauc.update(start(), Y, S)))
    assert jaxauc.totals(end).invalid == 0


def test_the_warning_points_at_the_caller():
    with pytest.warns(jaxauc.NaNWarning) as caught:
        jaxauc.compute(jaxauc.init())
    assert caught[0].filename == __file__


def test_weights_that_overflow():
    nan_because("more than a float32 holds", jaxauc.compute, streamed(Y, S, 3e38))


@every_source
@pytest.mark.parametrize(
    "dtype", [np.uint8, np.int8, np.int64, np.float16, jnp.bfloat16, np.float64]
)
@pytest.mark.slow
def test_any_dtype(source, dtype):
    labels, scores, weights = (np.array(x).astype(dtype) for x in (Y, [1, 3, 6, 8], [1, 3, 2, 1]))
    assert jaxauc.compute(source(labels, scores, weights, mask=np.ones(4, dtype))) == 0.5


@pytest.mark.parametrize("source", [streamed, jaxauc.exact])
def test_any_container(source):
    assert jaxauc.compute(source(tuple(Y == 1), jnp.asarray(S), True)) == 0.75
    assert jaxauc.compute(source(Y, [jnp.float32(score) for score in S], 2)) == 0.75
    assert jaxauc.compute(source(Y.astype(">i4"), S.astype(">f4"))) == 0.75
    assert jaxauc.compute(source(np.array([0, True, 0, 1], object), S.astype(object))) == 0.75
    assert jaxauc.compute(source(Y, S > 0.7)) == 0.75
    assert jaxauc.totals(source(1, 0.5)) == (1, 0, 0)


def test_wide_host_integers_do_not_wrap_around():
    assert jaxauc.compute(streamed(Y, np.array([1, 3, 6, 8]) * 10**12)) == 0.75
    nan_because("label above 1", jaxauc.compute, streamed(Y + 2**32, S))


@every_source
@pytest.mark.parametrize("shape", [(), (6,), (6, 1), (1, 6), (6, 6), (6, 6, 1)])
def test_weights_broadcast_along_trailing_axes(source, shape):
    labels, scores = (x.reshape(6, 6) for x in binormal(36))
    weights = np.random.default_rng(0).uniform(0.1, 2, shape)
    full = np.broadcast_to(weights.reshape((*shape, 1, 1)[:2]), (6, 6)).ravel()
    expected = pairwise_auc(labels.ravel(), scores.ravel(), full)
    close(jaxauc.compute(source(labels, scores[..., None], weights)), expected)


@every_source
@pytest.mark.parametrize(
    ("message", "labels", "scores", "weights", "options"),
    [
        (r"same shape.*\(4,\).*\(5,\)", (4,), (5,), (), {}),
        (r"scores\[..., 1\]", (4,), (4, 2), (), {}),
        ("same shape", (4, 1), (1, 4), (), {}),
        (r"weights \(3,\) for scores \(4, 3\)", (4, 3), (4, 3), (3,), {}),
        ("leading axes", (2, 3, 4), (2, 3, 4), (3, 4), {}),
        ("label axis last", (3, 4), (3, 4), (), {"num_labels": 3}),
        ("argmax", (4, 3), (4, 3), (), {"num_classes": 3}),
    ],
)
def test_bad_shapes(source, message, labels, scores, weights, options):
    with pytest.raises(ValueError, match=message):
        source(np.zeros(labels), np.zeros(scores), np.ones(weights), **options)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("at most one", lambda: jaxauc.init(num_thresholds=5, resolution="low")),
        ("at most one", lambda: jaxauc.init(num_labels=2, num_classes=2)),
        ("at least 2", lambda: jaxauc.init(num_thresholds=1)),
        ("an integer", lambda: jaxauc.init(num_labels=2.5)),
        ("finite", lambda: jaxauc.init(thresholds=[0.5, np.nan])),
        ("static", lambda: jax.jit(lambda t: jaxauc.init(thresholds=t))(S)),
        ("one of 'high'", lambda: jaxauc.init(resolution="ultra")),
        ("at most 2 GiB", lambda: jaxauc.init(num_classes=10**6)),
        ("at most 2 GiB", lambda: jaxauc.init(num_thresholds=10**12)),
        ("curve must be", lambda: jaxauc.compute(jaxauc.init(), curve="DET")),
        ("summation_method", lambda: jaxauc.compute(jaxauc.init(), summation_method="x")),
        ("average must be", lambda: jaxauc.bounds(jaxauc.init(), average="samples")),
        (r"max_fpr must lie in \(0, 1\]", lambda: jaxauc.partial_auc(jaxauc.init(), 0)),
        ("level must lie", lambda: jaxauc.confidence_interval(jaxauc.init(), level=95)),
        ("real numbers", lambda: streamed(["a", "b"], [0.1, 0.2])),
        ("real numbers", lambda: jaxauc.exact(Y, S + 1j)),
        ("real numbers", lambda: jaxauc.exact([0, 1, "?", None], S)),
        ("masked array", lambda: streamed(Y, np.ma.masked_greater(S, 0.7))),
        ("masked array", lambda: jaxauc.exact([Y, Y], [S, np.ma.masked_greater(S, 0.7)])),
        ("masked array", lambda: streamed([[Y]], ([np.ma.masked_greater(S, 0.7)],))),
        ("same settings", lambda: jaxauc.init() + jaxauc.init(resolution="low")),
        ("same settings", lambda: jaxauc.init(thresholds=[0.1]) + jaxauc.init(thresholds=[0.2])),
        ("leave `axis` out", lambda: jaxauc.merge(jaxauc.init(), axis=0)),
        ("on the host", lambda: jax.jit(jaxauc.check)(jaxauc.init())),
    ],
)
def test_bad_arguments(message, call):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_batch_past_the_limit_is_refused_at_trace_time():
    rows = jax.ShapeDtypeStruct((2**30 + 1,), np.float32)
    with pytest.raises(ValueError, match=r"at most 2\*\*30 rows"):
        jax.eval_shape(jaxauc.update, jaxauc.init(), rows, rows)


@pytest.mark.parametrize("use", [jaxauc.compute, jaxauc.merge, lambda x: jaxauc.update(x, Y, S)])
@pytest.mark.parametrize(
    ("message", "damage"),
    [
        (r"jax.vmap\(jaxauc.compute\).*merge\(state, axis=0\)", lambda x: jnp.stack([x, x])),
        ("mixed-precision", lambda x: x.astype(jnp.bfloat16)),
        ("sliced", lambda x: x[0]),
    ],
)
def test_damaged_states(use, message, damage):
    with pytest.raises(ValueError, match=message):
        use(jax.tree.map(damage, jaxauc.init()))


def test_something_that_is_not_a_state():
    with pytest.raises(TypeError, match="first argument"):
        jaxauc.update(Y, S, jaxauc.init())
    for reader in jaxauc.compute, jaxauc.average_precision, jaxauc.partial_auc, jaxauc.confusion:
        with pytest.raises(TypeError, match=r"jaxauc\.roc_auc_score.*jaxauc\.exact"):
            reader(Y, S)


def test_update_leaves_its_argument_alone():
    state = jaxauc.init()
    jaxauc.update(state, Y, S)
    same(state, jaxauc.init())


@pytest.mark.parametrize("source", [streamed, buffered])
@pytest.mark.parametrize("shift", [25, -130])
def test_float64_probabilities_that_round_to_one_value_warn(source, shift):
    labels, z = binormal(2000)
    scores = sigmoid(12 * np.float64(z) + shift)
    with pytest.warns(jaxauc.CrowdingWarning, match=f"round to {int(shift > 0)}.*logits.*`exact`"):
        source(labels, scores)
    # Nothing is lost if the rows are masked, were tied already, or all have one class.
    source(labels, scores, mask=~np.isin(np.float32(scores), [0, 1]))
    source(labels, np.float64(np.float32(scores)))
    source(labels, np.where(labels, 1 - 1e-9 * sigmoid(np.float64(z)), 0.5))


@pytest.mark.parametrize(
    "column",
    [
        functools.partial(pd.array, dtype="boolean"),
        pa.array,
        lambda x: pytest.importorskip("polars").Series(x),
        list,
    ],
    ids=["pandas", "arrow", "polars", "list"],
)
def test_a_missing_value_is_absent_if_masked_and_otherwise_invalid(column):
    labels, scores, mask = column([False, True, None]), [0.1, 0.2, 0.3], [True, True, False]
    for source in streamed, buffered, jaxauc.exact:
        close(jaxauc.compute(source(labels, scores, mask=mask)), 1, 0)
        nan_because("1 rows have a label that is NaN", jaxauc.compute, source(labels, scores))
    assert jaxauc.roc_auc_score(labels, scores, mask=mask) == 1


def test_ordered_categories_get_advice_that_keeps_their_order():
    levels = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    scores = pd.Series(["low", "mid", "mid", "high"], dtype=levels)
    for read in jaxauc.exact, streamed, jaxauc.roc_auc_score:
        with pytest.raises(ValueError, match=r"scores\.cat\.codes") as caught:
            read([0, 0, 1, 1], scores)
        assert "np.unique" not in str(caught.value)
    assert jaxauc.roc_auc_score([0, 0, 1, 1], scores.cat.codes) == 0.875


def test_text_labels_of_variable_width():
    names = np.array(["a", "b", "c"], np.dtypes.StringDType())
    classes, scores = np.arange(30) % 3, np.random.default_rng(0).dirichlet([1, 1, 1], 30)
    found = jaxauc.roc_auc_score(names[classes], scores, labels=names, multi_class="ovr")
    close(found, metrics.roc_auc_score(classes, scores, multi_class="ovr"), 1e-12)


def test_what_numpy_cannot_read_gets_the_fix():
    class Tensor:
        def __array__(self, *arguments, **options):
            raise TypeError("Got unsupported ScalarType BFloat16")

    for read in jaxauc.exact, streamed, jaxauc.roc_auc_score:
        with pytest.raises(ValueError, match=r"csr_array.*\.toarray\(\)"):
            read(sparse.csr_array(np.eye(4)), np.eye(4))
        with pytest.raises(ValueError, match=r"Tensor.*\.float\(\)"):
            read(Y, Tensor())
    with pytest.raises(ValueError, match=r"Tensor.*\.float\(\)"):
        jaxauc.average_precision_score(Y, Tensor())


@pytest.mark.parametrize("source", [streamed, buffered])
def test_refs_and_unreduced_states_get_the_fix(source):
    with pytest.raises(ValueError, match=r"ref\[\.\.\.\]"):
        jaxauc.compute(jax.tree.map(jax.new_ref, source(Y, S)))
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",))):
        state = jax.tree.map(
            lambda x: jnp.zeros(x.shape, x.dtype, out_sharding=jax.P(unreduced={"data"})),
            jax.eval_shape(lambda: source(Y, S)),
        )
        with pytest.raises(ValueError, match=r"unreduced.*reshard"):
            jaxauc.compute(state)


@pytest.mark.parametrize(
    "read", [streamed, jaxauc.exact, jaxauc.roc_auc_score, jaxauc.average_precision_score]
)
def test_too_many_rows_are_refused_before_any_copy(read):
    rows = np.broadcast_to(0.0, 2**40)
    with pytest.raises(ValueError, match=r"at most 2\*\*30 rows"):
        read(rows, rows)


def test_a_pool_keeps_two_causes_apart():
    state = jaxauc.update(jaxauc.init(num_slices=2), Y, S, mask=[1, 0.5, 1, 1], slices=[0, 1, 7, 0])
    with pytest.raises(ValueError, match=r"1 rows have a mask.*1 rows have a slice id"):
        jaxauc.check(jaxauc.pool(state))
    with pytest.raises(ValueError, match=r"3 rows have a mask.*1 rows have a slice id"):
        jaxauc.check(jaxauc.update(jaxauc.pool(state), [1, 1], [0, 0], mask=0.5))
