"""Buffers and windows. `every_source` runs the other tests of readers and input on them too."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from sklearn import metrics
from support import S, Y, binormal, close, nan_because, same, streamed

import jaxauc

LABELS, SCORES = (x.reshape(6, 40) for x in binormal(240))
WEIGHTS = np.random.default_rng(0).uniform(0.1, 2, (6, 40)).astype("f4")
MASK = np.random.default_rng(1).random((6, 40)) < 0.7
BATCHES = {"labels": LABELS, "scores": SCORES, "weights": WEIGHTS, "mask": MASK}


def scanned(start, batches=BATCHES, **options):
    def step(buffer, batch):
        return jaxauc.update(buffer, **batch, **options), None

    return jax.lax.scan(step, start, batches)[0]


def assert_holds(buffer, kept=slice(None)):
    """The buffer has these of the unmasked rows, in order."""
    found = jaxauc.rows(buffer)
    expected = np.int32(LABELS[MASK])[kept], SCORES[MASK][kept], WEIGHTS[MASK][kept]
    same(tuple(found[:3]), expected)
    auc = metrics.roc_auc_score(*expected[:2], sample_weight=expected[2])
    close([jaxauc.compute(buffer), jax.jit(jaxauc.compute)(buffer)], auc)


def test_masked_rows_take_no_room_and_a_score_takes_8_bytes():
    buffer = scanned(jaxauc.init(capacity=int(MASK.sum())))
    assert_holds(buffer)
    assert sum(x.nbytes for x in jax.tree.leaves(buffer)) == 8 * MASK.sum() + 16
    same(jaxauc.reset(buffer), jaxauc.init(capacity=int(MASK.sum())))


def test_readers_give_what_they_give_from_exact():
    buffer, result = scanned(jaxauc.init(capacity=300)), jaxauc.exact(**BATCHES)
    for reader in jaxauc.bounds, jaxauc.confidence_interval, jaxauc.totals:
        same(reader(buffer), jax.tree.map(np.float32, reader(result)))
    ours, theirs = jaxauc.roc_curve(buffer), jax.tree.map(np.float32, jaxauc.roc_curve(result))
    same(ours[:2], theirs[:2])
    np.testing.assert_array_max_ulp(np.asarray(ours.thresholds)[1:], theirs.thresholds[1:], 1)


@pytest.mark.parametrize(
    "size", [7, 100, *(pytest.param(x, marks=pytest.mark.slow) for x in (1, 30, 40, 500))]
)
def test_a_window_holds_the_last_rows(size):
    window = scanned(jaxauc.init(window=size))
    same(jaxauc.rows(window).scores, SCORES[MASK][-size:])
    unmasked = scanned(jaxauc.init(window=size), {"labels": LABELS, "scores": SCORES})
    padded = jax.jit(jaxauc.rows)(unmasked)
    same(np.asarray(padded.scores[padded.mask]), SCORES.ravel()[-size:])
    assert padded.mask.shape == (size,)
    if size > 1:
        assert_holds(window, slice(-size, None))


def test_an_invalid_row_leaves_a_window():
    window = jaxauc.update(streamed([1, -1], [0.5, 0.5], window=4), Y[:3], S[:3])
    nan_because("1 rows have a negative label", jaxauc.compute, window)
    assert np.isnan(jax.jit(jaxauc.compute)(window)) and np.isnan(jaxauc.rows(window).scores[0])
    assert jaxauc.compute(jaxauc.update(window, Y[3:], S[3:])) == 0.75


@pytest.mark.parametrize("capacity", [10, 100])
def test_past_its_capacity_a_buffer_says_how_many_rows_came(capacity):
    buffer, came = scanned(jaxauc.init(capacity=capacity)), MASK.sum()
    cause = f"{came} rows came.*capacity={came}"
    nan_because(cause, jaxauc.compute, buffer)
    for refuses in jaxauc.check, jaxauc.rows:
        with pytest.raises(ValueError, match=cause):
            refuses(buffer)
    assert np.isnan(jax.jit(jaxauc.compute)(buffer))
    assert np.isnan(jax.jit(jaxauc.rows)(buffer).scores).all()
    close(jaxauc.totals(buffer).invalid, came - capacity, 0)


def test_the_count_of_rows_passes_2_to_the_32():
    buffer = streamed(Y, S, capacity=3)
    for _ in range(31):
        buffer += buffer
    nan_because(f"{2**33:,} rows came", jaxauc.compute, buffer)


@pytest.mark.slow
def test_merge_keeps_the_order():
    stacked = jax.vmap(lambda batch: streamed(**batch, capacity=200))(BATCHES)
    assert_holds(jaxauc.merge(stacked, axis=0))
    assert_holds(sum(jax.tree.map(lambda x, i=i: x[i], stacked) for i in range(6)))
    square = jax.tree.map(lambda x: x.reshape(2, 3, *x.shape[1:]), stacked)
    assert_holds(jaxauc.merge(jaxauc.merge(square, axis=1), axis=0))
    first = metrics.roc_auc_score(LABELS[0], SCORES[0], sample_weight=WEIGHTS[0] * MASK[0])
    close(jax.vmap(jaxauc.compute)(stacked)[0], first)
    assert repr(stacked) == "Buffer(capacity=200, stacked=(6,))"


@pytest.mark.parametrize("kind", ["capacity", "window"])
@pytest.mark.parametrize("options", [{}, {"num_labels": 40}])
@pytest.mark.slow
def test_a_donated_update_touches_only_the_batch(kind, options):
    start = jax.eval_shape(lambda: jaxauc.init(**{kind: 10**6}, **options))
    for step in (
        functools.partial(jaxauc.update, **BATCHES),
        lambda x: scanned(x, jax.tree.map(lambda x: x[:, None], BATCHES)),
    ):
        program = jax.jit(step, donate_argnums=0).lower(start).compile()
        assert program.memory_analysis().temp_size_in_bytes < 10**5
        assert not copies_of_a_million(program)
    assert copies_of_a_million(jax.jit(step).lower(start).compile())


def copies_of_a_million(program):
    return [
        line for line in program.as_text().splitlines() if "[1000000" in line and " copy(" in line
    ]


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(("kind", "size"), [("capacity", 200), ("window", 50)])
@pytest.mark.four_devices
@pytest.mark.slow
def test_across_devices(axis_type, kind, size):
    mesh = jax.make_mesh((2, 2), ("x", "y"), (axis_type,) * 2)
    spec, kept = P(None, ("x", "y")), slice(-size, None)
    batches = jax.device_put(BATCHES, NamedSharding(mesh, spec))
    start = jax.device_put(jaxauc.init(**{kind: size}), NamedSharding(mesh, P()))
    assert_holds(jax.jit(scanned)(start, batches), kept)
    named = functools.partial(scanned, axis_name=("x", "y"))
    mapped = jax.shard_map(named, mesh=mesh, in_specs=(P(), spec), out_specs=P())
    assert_holds(jax.jit(mapped)(start, batches), kept)


@pytest.mark.parametrize("kind", ["capacity", "window"])
@pytest.mark.slow
def test_a_bare_sum_is_right_or_says_why_not(kind):
    def summed(mask):
        fill = jax.pmap(
            lambda mask: jax.lax.psum(streamed(Y, S, mask=mask, **{kind: 99}), "i"), "i"
        )
        return jax.tree.map(lambda x: np.asarray(x)[0], fill(np.array(mask)))

    assert jaxauc.compute(summed([False, True, False, False])) == 0.75
    garbled = jaxauc.update(summed([True, True, False, False]), Y, S)
    nan_because("added up, as by `psum`", jaxauc.compute, garbled)
    assert np.isnan(jax.jit(jaxauc.compute)(garbled))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_auc_by_user_across_batches(transform):
    users = np.random.default_rng(2).integers(-5, 5, (6, 40)) * 10**8
    buffer = scanned(
        jaxauc.init(capacity=200, grouped=True), BATCHES | {"weights": None, "groups": users}
    )

    def by_user(buffer):
        r = jaxauc.rows(buffer)
        return jaxauc.grouped_auc(r.labels, r.scores, r.groups, mask=r.mask, average="rows")

    each = [MASK & (users == user) for user in np.unique(users)]
    aucs = [metrics.roc_auc_score(LABELS[rows], SCORES[rows]) for rows in each]
    close(transform(by_user)(buffer), np.average(aucs, weights=np.sum(each, (1, 2))))


@pytest.mark.parametrize("options", [{"num_labels": 4}, {"num_classes": 4}])
def test_rows_go_back_into_exact(options):
    scores, mask = SCORES.reshape(-1, 4), MASK.reshape(-1, 4)
    labels = LABELS.reshape(-1, 4) if "num_labels" in options else np.arange(60) % 4
    buffer = streamed(labels, scores, mask=mask, capacity=70, **options)
    expected = jaxauc.compute(jaxauc.exact(labels, scores, mask=mask, **options), average=None)
    for r in jaxauc.rows(buffer), jax.jit(jaxauc.rows)(buffer):
        close(jaxauc.compute(jaxauc.exact(*r[:3], mask=r.mask, **options), average=None), expected)


def test_ids_that_an_int32_cannot_hold():
    start = jaxauc.init(capacity=4, grouped=True)
    with pytest.raises(ValueError, match="past 32 bits"):
        jaxauc.update(start, Y, S, groups=2**40 + Y)
    nan_because(
        "2 rows have a group id",
        jaxauc.compute,
        jaxauc.update(start, Y, S, groups=jax.device_put(np.uint32(2**31 - 1 + Y))),
    )


def test_a_loop_traces_once_and_prints():
    chex.clear_trace_counter()
    step = jax.jit(chex.assert_max_traces(lambda x: jaxauc.update(x, Y, S), 1), donate_argnums=0)
    with jax.debug_nans(True):
        buffer = step(step(jaxauc.reset(step(jaxauc.init(capacity=9)))))
    assert repr(buffer) == "Buffer(capacity=9, positives=4, negatives=4, invalid=0, auc=0.7500)"


def test_export_with_a_symbolic_batch_size():
    shapes = jax.export.symbolic_args_specs(BATCHES, "batch, _")
    step = jax.jit(lambda buffer, batch: jaxauc.update(buffer, **batch))
    exported = jax.export.export(step)(jaxauc.init(window=99), shapes)
    assert_holds(
        jax.export.deserialize(exported.serialize()).call(jaxauc.init(window=99), BATCHES),
        slice(-99, None),
    )


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("at most 8 GiB", lambda: jaxauc.init(capacity=2**30 + 1)),
        ("at most 8 GiB", lambda: jaxauc.init(window=10**7, num_classes=1000)),
        ("at most one", lambda: jaxauc.init(capacity=5, window=5)),
        ("at most one", lambda: jaxauc.init(capacity=5, resolution="low")),
        ("an integer of at least 1", lambda: jaxauc.init(capacity=1e6)),
        ("needs capacity or window", lambda: jaxauc.init(grouped=True)),
        ("got no groups", lambda: streamed(Y, S, capacity=5, grouped=True)),
        ("got groups", lambda: jaxauc.update(jaxauc.init(window=5), Y, S, groups=Y)),
        ("needs a buffer", lambda: jaxauc.update(jaxauc.init(), Y, S, groups=Y)),
        ("integer ids", lambda: jaxauc.update(jaxauc.init(window=5, grouped=True), Y, S, groups=S)),
        ("cannot be merged", lambda: jaxauc.init(window=5) + jaxauc.init(window=5)),
        ("same settings", lambda: jaxauc.init(capacity=5) + jaxauc.init(capacity=6)),
        ("only with buffers", lambda: jaxauc.init(capacity=5) + jaxauc.init()),
        ("leave `axis` out", lambda: jaxauc.merge(jaxauc.init(capacity=5), axis=0)),
        ("cannot decay", lambda: jaxauc.decay(jaxauc.init(capacity=5), 0.5)),
        ("keep rows", lambda: jaxauc.rows(jaxauc.init())),
        (
            "mixed-precision",
            lambda: jaxauc.compute(jax.tree.map(jnp.bfloat16, jaxauc.init(window=5))),
        ),
    ],
)
def test_bad_arguments(message, call):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
