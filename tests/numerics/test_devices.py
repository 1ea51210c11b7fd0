"""Four devices give what one does."""

import functools
import re

import chex
import jax
import numpy as np
import pytest
from families import clusters
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from sklearn import metrics
from support import binormal, close, same, streamed

import jaxauc
from jaxauc import log_loss

pytestmark = pytest.mark.four_devices

LABELS, SCORES = (x.reshape(64, 8) for x in binormal(512))
WEIGHTS = np.random.default_rng(0).random((64, 8), np.float32)
EXTRAS = {"plain": {}, "mask": {"mask": WEIGHTS > 0.2}, "weights": {"weights": WEIGHTS}}
extras = pytest.mark.parametrize("extra", EXTRAS.values(), ids=EXTRAS)
axis_types = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])


def make_mesh(axis_type=AxisType.Explicit):
    return jax.make_mesh((2, 2), ("x", "y"), (axis_type,) * 2)


def gathers(program):
    return re.search("all-gather|all-to-all|collective-permute", program.as_text())


def test_the_search_for_gathers_finds_one():
    rows = jax.device_put(SCORES.ravel(), NamedSharding(make_mesh(AxisType.Auto), P("x")))
    assert gathers(jax.jit(jax.numpy.sort).lower(rows).compile())


def assert_as_on_one_device(state, extra, **options):
    state, expected = jax.device_get((state, streamed(LABELS, SCORES, **extra, **options)))
    if "weights" in extra:
        slots = (np.add(*jax.tree.leaves(x)) for x in (state, expected))
        np.testing.assert_allclose(*slots, rtol=1e-6)
    else:
        same(state, expected)


@axis_types
@extras
@pytest.mark.parametrize(
    ("spec", "options"),
    [(P(("x", "y")), {}), (P(None, "y"), {"thresholds": [0, 1]}), (P("x", "y"), {"num_labels": 8})],
)
@pytest.mark.slow
def test_sharded_jit_never_gathers_the_batch(axis_type, extra, spec, options):
    rows = {"labels": LABELS, "scores": SCORES, **extra}
    rows = jax.device_put(rows, NamedSharding(make_mesh(axis_type), spec))
    program = jax.jit(jaxauc.update).lower(jaxauc.init(**options), **rows).compile()
    assert not gathers(program)
    state = program(jaxauc.init(**options), **rows)
    assert all(leaf.is_fully_replicated for leaf in jax.tree.leaves(state))
    assert_as_on_one_device(state, extra, **options)


@axis_types
@pytest.mark.parametrize("set_mesh", [False, True])
@pytest.mark.slow
def test_a_sharded_loop_traces_once(axis_type, set_mesh):
    mesh = make_mesh(axis_type)
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(1)
    def step(state, *rows):
        state = jaxauc.update(jaxauc.decay(jaxauc.reset(state), 0.5) + state, *rows)
        return state, jaxauc.totals(state)

    rows = jax.device_put((LABELS, SCORES), NamedSharding(mesh, P("x")))
    with jax.set_mesh(mesh if set_mesh else None):
        state = jax.device_put(jaxauc.init(), NamedSharding(mesh, P()))
        for _ in range(3):
            state, _ = step(jaxauc.reset(step(state, *rows)[0]), *rows)
    assert_as_on_one_device(state, {})


@axis_types
@pytest.mark.slow
def test_readers_on_a_mesh_give_what_they_give_on_one_device(axis_type):
    labels, logits = clusters(0)
    state, mesh = streamed(labels, logits), make_mesh(axis_type)
    expected = jaxauc.compute(state), jaxauc.operating_point(state, max_fpr=0.1)
    state = jax.device_put(state, NamedSharding(mesh, P()))
    same(jaxauc.compute(state), expected[0])
    with jax.set_mesh(mesh):
        same(jax.jit(jaxauc.operating_point)(state, max_fpr=0.1), expected[1])


@pytest.mark.slow
def test_many_labels_take_as_little_scratch_on_a_mesh_as_on_one_device():
    state = jax.eval_shape(lambda: jaxauc.init(num_labels=10_000))
    sizes = []
    for sharding in None, NamedSharding(make_mesh(AxisType.Auto), P()):
        shapes = jax.tree.map(
            lambda x, s=sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=s), state
        )
        program = jax.jit(jaxauc.compute).lower(shapes).compile()
        sizes.append(program.memory_analysis().temp_size_in_bytes)
    assert max(sizes) < 64 * 2**20


@extras
@pytest.mark.parametrize("pattern", ["axis_name", "psum"])
def test_shard_map(extra, pattern):
    axes, mesh = ("x", "y"), make_mesh()

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P(axes), out_specs=P())
    def evaluate(rows):
        state = jaxauc.init()
        if pattern == "psum":
            state = jax.lax.pcast(state, axes, to="varying")
        update = functools.partial(jaxauc.update, axis_name=None if pattern == "psum" else axes)
        state, _ = jax.lax.scan(lambda state, row: (update(state, **row), None), state, rows)
        return jax.lax.psum(state, axes) if pattern == "psum" else state

    rows = {"labels": LABELS, "scores": SCORES, **extra}
    assert_as_on_one_device(evaluate(jax.device_put(rows, NamedSharding(mesh, P(axes)))), extra)


@extras
@pytest.mark.slow
def test_pmap(extra):
    rows = jax.tree.map(lambda x: x.reshape(4, -1), {"labels": LABELS, "scores": SCORES, **extra})
    stacked = jax.pmap(lambda rows: streamed(**rows))(rows)
    assert_as_on_one_device(jaxauc.merge(stacked, axis=0), extra)
    copies = jax.pmap(lambda s, rows: jaxauc.update(s, **rows, axis_name="i"), "i")
    state = jax.tree.map(lambda x: np.asarray(x)[3], copies(jaxauc.reset(stacked), rows))
    assert_as_on_one_device(state, extra)


@pytest.mark.slow
def test_readers_of_a_state_that_varies_by_device():
    def read(labels, scores):
        state = jaxauc.decay(streamed(labels, scores, resolution="low"), 0.5)
        point = jaxauc.confusion(state, 0.0, certain=True)
        auc = jax.vmap(jaxauc.compute)(jax.tree.map(lambda x: x[None], state))[0]
        return jax.tree.map(lambda x: x[None], (jaxauc.totals(state + state), point.tp, auc))

    mesh = make_mesh(AxisType.Auto)
    totals, tp, auc = jax.jit(jax.shard_map(read, mesh=mesh, out_specs=P("x"), in_specs=P("x")))(
        LABELS, SCORES
    )
    close(totals.positives, LABELS.reshape(2, -1).sum(1))
    close(tp, (LABELS & (SCORES >= 0)).reshape(2, -1).sum(1) / 2)
    close(auc[0], jaxauc.compute(streamed(LABELS[:32], SCORES[:32], resolution="low")))


@axis_types
@pytest.mark.slow
def test_exact_on_sharded_rows(axis_type):
    mesh = make_mesh(axis_type)
    rows = jax.device_put((LABELS, SCORES, WEIGHTS), NamedSharding(mesh, P("x", "y")))
    expected = metrics.roc_auc_score(LABELS.ravel(), SCORES.ravel(), sample_weight=WEIGHTS.ravel())

    def auc(*rows, axis_name=None):
        return jaxauc.compute(jaxauc.exact(*rows, axis_name=axis_name))

    gathered = functools.partial(auc, axis_name=("x", "y"))
    mapped = jax.shard_map(gathered, mesh=mesh, in_specs=P("x", "y"), out_specs=P())
    unchecked = jax.shard_map(
        gathered, mesh=mesh, in_specs=P("x", "y"), out_specs=P(), check_vma=False
    )
    close(
        [jax.jit(unchecked)(*rows), auc(*rows), jax.jit(auc)(*rows), jax.jit(mapped)(*rows)],
        expected,
    )
    grouped = jax.jit(jaxauc.grouped_auc)(*rows[:2], np.zeros(64, int), rows[2])
    close(grouped, expected)


@pytest.mark.parametrize("transform", [jax.pmap, jax.vmap])
def test_exact_over_a_mapped_axis(transform):
    auc = transform(lambda *x: jaxauc.compute(jaxauc.exact(*x, axis_name="i")), axis_name="i")
    close(auc(np.array([[0, 1]] * 4), np.array([[0.1, 0.2], [0.7, 0.9]] * 2)), 0.75)


@pytest.mark.parametrize(
    "source",
    [
        jaxauc.exact,
        lambda *x, **o: jaxauc.update(
            jaxauc.init(thresholds=np.arange(-50, 50) / 10 + 0.05), *x, **o
        ),
    ],
)
@pytest.mark.slow
def test_an_axis_of_vmap_inside_shard_map(source):
    def auc(*rows, axis_name):
        read = jax.vmap(lambda *x: jaxauc.compute(source(*x, axis_name=axis_name)), axis_name="i")
        return read(*rows)[:1]

    scores = SCORES.round(1)
    for axis_name, parts in ("i", 2), (("x", "i"), 1):
        mapped = jax.shard_map(
            functools.partial(auc, axis_name=axis_name),
            mesh=make_mesh(AxisType.Auto),
            in_specs=P("x"),
            out_specs=P("x"),
        )
        pairs = zip(LABELS.reshape(parts, -1), scores.reshape(parts, -1), strict=True)
        expected = [metrics.roc_auc_score(*pair) for pair in pairs]
        close(jax.jit(mapped)(LABELS, scores), expected * (2 // parts))


@pytest.mark.parametrize("visible", [False, True])
@pytest.mark.parametrize(("size", "num_arrays"), [(8192, 2), (8192, 3), (5_000_000, 2)])
@pytest.mark.slow
def test_a_longer_sharded_batch_is_not_gathered(visible, size, num_arrays):
    """With `in_shardings`, the trace cannot see that the batch is sharded."""
    sharding = NamedSharding(make_mesh(AxisType.Auto), P(("x", "y")))
    rows = jax.ShapeDtypeStruct((size,), np.float32, sharding=sharding if visible else None)
    step = jax.jit(jaxauc.update, in_shardings=(None, *[sharding] * num_arrays))
    assert not gathers(step.lower(jaxauc.init(), *[rows] * num_arrays).compile())


@extras
@pytest.mark.slow
def test_a_state_that_is_sharded_by_label_stays_so(extra):
    mesh, options = make_mesh(), {"num_labels": 8, "resolution": "low"}
    by_label = NamedSharding(mesh, P("y"))
    rows = jax.device_put(
        {"labels": LABELS, "scores": SCORES, **extra}, NamedSharding(mesh, P("x", "y"))
    )
    start = jax.device_put(jaxauc.init(**options), by_label)

    def step(state, _):
        return jaxauc.update(jaxauc.decay(state, 0.0), **rows) + jaxauc.reset(state), None

    with jax.set_mesh(mesh):
        state = jax.lax.scan(step, start, length=2)[0]
    stacked = jax.tree.map(lambda x: x[None], state)
    for result in state, jaxauc.init(**options) + state, jaxauc.merge(stacked, axis=0):
        assert all(x.sharding.is_equivalent_to(by_label, 3) for x in jax.tree.leaves(result))
    assert_as_on_one_device(state, extra, **options)


@extras
@pytest.mark.slow
def test_a_small_batch_sends_its_slots_and_not_the_state(extra):
    mesh, options = make_mesh(), {"num_labels": 8}
    rows = {"labels": LABELS, "scores": SCORES, **extra}
    rows = jax.device_put(rows, NamedSharding(mesh, P("x")))

    def step(state, rows, axis_name=None):
        return jaxauc.update(state, **rows, axis_name=axis_name)

    named = functools.partial(step, axis_name="x")
    for call in step, jax.shard_map(named, mesh=mesh, in_specs=(P(), P("x")), out_specs=P()):
        program = jax.jit(call).lower(jaxauc.init(**options), rows).compile()
        sent = "".join(re.findall(r"= (.*) all-(?:reduce|gather)\(", program.as_text()))
        shapes = re.findall(r"\[([\d,]+)\]", sent)
        assert 0 < sum(np.prod(np.int64(x.split(","))) for x in shapes) < 10 * LABELS.size
        assert_as_on_one_device(program(jaxauc.init(**options), rows), extra, **options)


def test_slices_and_soft_labels():
    soft, slices = np.float32(LABELS) / 2, np.arange(len(LABELS), dtype=np.int32) % 3
    start, mesh = jaxauc.init(num_slices=3, soft_labels=True, num_thresholds=9), make_mesh()

    def step(state, labels, scores, slices, axis_name=None):
        return jaxauc.update(
            state, labels, jax.nn.sigmoid(scores), slices=slices, axis_name=axis_name
        )

    rows = jax.device_put((soft, SCORES, slices), NamedSharding(mesh, P("x")))
    named = functools.partial(step, axis_name="x")
    for call in step, jax.shard_map(named, mesh=mesh, in_specs=(P(), *[P("x")] * 3), out_specs=P()):
        same(*jax.device_get((jax.jit(call)(start, *rows), step(start, soft, SCORES, slices))))


def test_log_loss():
    mesh, start = make_mesh(), log_loss.init(from_logits=True)
    rows = jax.device_put((LABELS, SCORES), NamedSharding(mesh, P("x")))
    mapped = functools.partial(jax.shard_map, mesh=mesh, in_specs=P("x"), out_specs=P())
    for evaluate in (
        lambda *rows: log_loss.update(start, *rows),
        mapped(lambda *rows: log_loss.update(start, *rows, axis_name="x")),
        mapped(lambda *rows: jax.lax.psum(log_loss.update(start, *rows), "x")),
    ):
        expected = np.logaddexp(0, np.where(LABELS, -SCORES, SCORES).astype(float)).mean()
        close(log_loss.compute(jax.jit(evaluate)(*rows)), expected)
