import functools
import pickle

import chex
import flax.struct
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from clu import metrics as clu_metrics
from flax import nnx
from scipy import special
from sklearn import metrics
from support import binormal, close, nan_because, same, sigmoid, streamed

import jaxauc

pytestmark = pytest.mark.usefixtures("standard_promotion")

LABELS, LOGITS = (x.reshape(4, 64) for x in binormal(256))
# Scores this far apart never share a bin, so the adapters must give the exact value.
LABELS, LOGITS = np.int32(LABELS), LOGITS.round(1)
MASK = np.arange(256).reshape(4, 64) < 250
WEIGHTS = np.random.default_rng(0).random((4, 64), np.float32)


def test_nnx_in_a_multi_metric_under_jit():
    both = nnx.MultiMetric(
        loss=nnx.metrics.Average("loss"),
        auc=jaxauc.nnx.AUC(),
        pr=jaxauc.nnx.AUC(curve="PR", thresholds=[0.3, 0.6], scores_key="p", weights_key=None),
    )
    chex.clear_trace_counter()

    @nnx.jit
    @chex.assert_max_traces(1)
    def step(both, labels, logits, weights, mask):
        p = jax.nn.sigmoid(logits)
        both.update(loss=p, labels=labels, logits=logits, p=p, weights=weights, mask=mask)
        return both.compute()

    for _ in range(2):
        both.reset()
        for batch in zip(LABELS, LOGITS, WEIGHTS, MASK, strict=True):
            values = step(both, *batch)
    expected = metrics.roc_auc_score(LABELS[MASK], LOGITS[MASK], sample_weight=WEIGHTS[MASK])
    close([values["auc"], both.compute()["auc"]], expected)
    same(both.pr.state, streamed(LABELS, sigmoid(LOGITS), mask=MASK, thresholds=[0.3, 0.6]))
    close(values["pr"], jaxauc.compute(both.pr.state, curve="PR"))
    same(nnx.merge(*nnx.split(both)).auc.state, both.auc.state)


@pytest.mark.four_devices
@pytest.mark.slow
def test_nnx_with_an_axis_name():
    def auc(labels, logits):
        metric = jaxauc.nnx.AUC(axis_name="batch")
        metric.update(labels=labels, logits=logits)
        return metric.compute()

    expected = metrics.roc_auc_score(LABELS.ravel(), LOGITS.ravel())
    close(jax.pmap(auc, "batch")(LABELS, LOGITS), expected)


def test_nnx_names_a_missing_keyword():
    with pytest.raises(TypeError, match=r"`logits=`.*scores_key="):
        jaxauc.nnx.AUC().update(labels=LABELS, scores=LOGITS)
    with pytest.raises(TypeError, match="`w=`"):
        jaxauc.nnx.AUC(weights_key="w").update(labels=LABELS, logits=LOGITS)


@flax.struct.dataclass
class Collection(clu_metrics.Collection):
    loss: clu_metrics.Average.from_output("loss")
    auc: jaxauc.clu.auc()
    pr: jaxauc.clu.auc(curve="PR", labels_key="targets")


def outputs(labels, logits, mask):
    return {"labels": labels, "targets": labels, "logits": logits, "loss": logits, "mask": mask}


@pytest.mark.parametrize("how", ["jit", "gather", "reduce"])
@pytest.mark.four_devices
def test_clu_in_a_collection(how):
    def single(*batch):
        return Collection.single_from_model_output(**outputs(*batch))

    def gather(*batch):
        return Collection.gather_from_model_output(axis_name="batch", **outputs(*batch))

    if how == "jit":
        collection = Collection.empty()
        for batch in zip(LABELS, LOGITS, MASK, strict=True):
            collection = jax.jit(Collection.merge)(collection, jax.jit(single)(*batch))
    elif how == "gather":
        replicas = jax.pmap(gather, "batch")(LABELS, LOGITS, MASK)
        with pytest.raises(ValueError, match="stacked"):
            replicas.auc.compute()
        collection = replicas.unreplicate()
    else:
        collection = jax.pmap(single)(LABELS, LOGITS, MASK).reduce()
    state = streamed(LABELS, LOGITS, mask=MASK)
    same(collection.auc.state, state)
    close(collection.compute()["auc"], metrics.roc_auc_score(LABELS[MASK], LOGITS[MASK]))
    close(collection.compute_values()["pr"].value, jaxauc.compute(state, curve="PR"))


def test_clu_from_output_from_fun_and_a_mask_of_examples():
    metric, mask = jaxauc.clu.auc(num_labels=4), np.array([1, 1, 0, 1])
    labels, logits = LABELS.reshape(4, 16, 4), LOGITS.reshape(4, 16, 4)
    expected = streamed(labels, logits, mask=mask[:, None], num_labels=4)
    for each in (
        metric.from_output("z"),
        metric.from_fun(lambda labels, z, **_: {"labels": labels, "logits": z}),
    ):
        same(each.from_model_output(labels=labels, z=logits, mask=mask).state, expected)


class Gini(jaxauc.clu.auc(thresholds=[-1, 0, 1])):
    def compute(self):
        return 2 * super().compute() - 1


def test_clu_pickles():
    auc = Collection.single_from_model_output(**outputs(LABELS, LOGITS, MASK)).auc
    gini = Gini.from_model_output(labels=LABELS, logits=LOGITS)
    for metric in auc, gini:
        same(pickle.loads(pickle.dumps(metric)), metric)
    renamed = Gini.from_output("z").from_model_output(labels=LABELS, z=LOGITS)
    close([gini.compute(), renamed.compute()], 2 * jaxauc.compute(gini.state) - 1)


def test_a_clu_step_costs_only_its_batch():
    metric = jaxauc.clu.auc(num_labels=64)

    def step(so_far, labels, logits):
        return so_far.merge(metric.from_model_output(labels=labels, logits=logits))

    program = jax.jit(step, donate_argnums=0).lower(metric.empty(), LABELS, LOGITS).compile()
    bare = jax.jit(jaxauc.update, donate_argnums=0).lower(metric.empty().state, LABELS, LOGITS)
    assert program.cost_analysis()["flops"] == bare.compile().cost_analysis()["flops"]
    twice = program(program(metric.empty(), LABELS, LOGITS), LABELS, LOGITS)
    same(twice.state, streamed([LABELS] * 2, [LOGITS] * 2, num_labels=64))


@pytest.mark.four_devices
def test_clu_windows_keep_the_order_of_devices_and_steps():
    metric = jaxauc.clu.auc(window=100)
    shards = jax.pmap(lambda y, s: metric.from_model_output(labels=y, logits=s))(LABELS, LOGITS)
    late = metric.empty().merge(shards.reduce())
    same(jaxauc.rows(late.state).scores, LOGITS.ravel()[-100:])


@pytest.mark.parametrize("options", [{}, {"window": 300}])
@pytest.mark.slow
def test_nnx_checkpoints(options, tmp_path):
    def start():
        return nnx.MultiMetric(auc=jaxauc.nnx.AUC(**options))

    saved, pure, whole = start(), start(), start()
    saved.update(labels=LABELS, logits=LOGITS)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "pure", nnx.to_pure_dict(nnx.state(saved)))
        checkpointer.save(tmp_path / "whole", nnx.state(saved))
        checkpointer.wait_until_finished()
        target = nnx.state(pure)
        nnx.replace_by_pure_dict(target, checkpointer.restore(tmp_path / "pure"))
        nnx.update(pure, target)
        nnx.update(whole, checkpointer.restore(tmp_path / "whole", nnx.state(whole)))
        bare = jaxauc.from_checkpoint(checkpointer.restore(tmp_path / "whole"))
        with pytest.raises(ValueError, match="grid=low"):
            other = nnx.MultiMetric(auc=jaxauc.nnx.AUC(resolution="low"))
            checkpointer.restore(tmp_path / "whole", nnx.state(other))
    for state in pure.auc.state, whole.auc.state, bare:
        same(state, streamed(LABELS, LOGITS, **options))
    with pytest.raises(ValueError, match=r"holds a state of.*got v2,grid=low"):
        saved.auc.load(other.auc.state)


def test_nnx_ref_variables():
    metric = nnx.with_vars(jaxauc.nnx.AUC(), ref=True)

    @jax.jit
    def step(metric, labels, logits):
        metric.update(labels=labels, logits=logits)

    step(metric, LABELS, LOGITS)
    same(metric.state, streamed(LABELS, LOGITS))


def through_nnx(batches, **options):
    metric = jaxauc.nnx.AUC(**options)
    step = nnx.jit(lambda metric, batch: metric.update(**batch))
    for batch in batches:
        step(metric, batch)
    return metric.compute()


def through_clu(batches, **options):
    metric = jaxauc.clu.auc(**options)
    so_far = jax.jit(lambda batch: metric.empty().merge(metric.from_model_output(**batch)))(
        batches[0]
    )
    for batch in batches[1:]:
        so_far = so_far.merge(metric.from_model_output(**batch))
    return so_far.compute()


def through_keras(batches, **options):
    metric = jaxauc.keras.AUC(**{"from_logits": "num_classes" in options} | options)
    variables = [variable.value for variable in metric.variables]
    for batch in batches:
        ids = {name: batch[name] for name in ("slices", "groups") if name in batch}
        variables = jax.jit(metric.stateless_update_state)(
            variables, batch["labels"], batch["logits"], **ids
        )
    return metric.stateless_result(variables)


every_adapter = pytest.mark.parametrize("through", [through_nnx, through_clu, through_keras])


def batches_of(labels=LABELS, logits=LOGITS, **others):
    arrays = {"labels": labels, "logits": logits, **others}
    return [{name: x[i] for name, x in arrays.items()} for i in range(4)]


@every_adapter
@pytest.mark.slow
def test_readers_buffers_and_windows(through):
    y, s = LABELS.ravel(), LOGITS.ravel()
    precision = through(batches_of(), reader=jaxauc.average_precision, capacity=256)
    close(precision, metrics.average_precision_score(y, s))
    close(through(batches_of(), window=100), metrics.roc_auc_score(y[-100:], s[-100:]))
    nan_because("capacity=256", through, batches_of(), capacity=200)


@every_adapter
@pytest.mark.slow
def test_slices_groups_and_soft_labels(through):
    ids = np.int32(WEIGHTS < 0.5)
    expected = [metrics.roc_auc_score(LABELS[ids == i], LOGITS[ids == i]) for i in (0, 1)]
    grid = {"thresholds": np.arange(-50, 50) / 10 + 0.05}
    close(through(batches_of(slices=ids), num_slices=2, **grid), expected)

    def by_group(buffer):
        rows = jaxauc.rows(buffer)
        return jaxauc.grouped_auc(rows.labels, rows.scores, rows.groups, mask=rows.mask)

    close(
        through(batches_of(groups=ids), capacity=256, grouped=True, reader=by_group),
        np.mean(expected),
    )
    halves = np.repeat([1, 0], 256), np.tile(LOGITS.ravel(), 2)
    expected = metrics.roc_auc_score(*halves, sample_weight=np.r_[WEIGHTS, 1 - WEIGHTS].ravel())
    close(through(batches_of(WEIGHTS), soft_labels=True, **grid), expected)


@every_adapter
@pytest.mark.slow
def test_classes_rank_by_the_softmax_of_logits(through):
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=(4, 64))
    one_hot = np.eye(3, dtype=np.float32)[classes]
    logits = np.float32(
        rng.normal(size=(4, 64, 3)) + 1.5 * one_hot + 5 * rng.normal(size=(4, 64, 1))
    )
    call = functools.partial(through, num_classes=3, capacity=256)

    def oracle(scores):
        return metrics.roc_auc_score(one_hot.reshape(-1, 3), scores.reshape(-1, 3))

    for labels in classes, one_hot:
        close(call(batches_of(labels, logits)), oracle(special.softmax(logits, -1)))
    close(call(batches_of(classes, logits), from_logits=False), oracle(logits))
    one_hot[0, 0] = 1
    nan_because("1 rows", call, batches_of(one_hot, logits))


def test_class_scores_under_another_name_are_left_alone():
    scores = np.float32([[1, 5], [2, 9]])
    metric = jaxauc.clu.auc(num_classes=2).from_output("scores")
    state = metric.from_model_output(labels=[0, 1], scores=scores).state
    same(state, streamed([0, 1], scores, num_classes=2))


@every_adapter
def test_a_reader_takes_its_own_options(through):
    with pytest.raises(ValueError, match="do not apply to a reader"):
        through(batches_of(), reader=jaxauc.average_precision, average="micro")
    with pytest.raises(TypeError, match="function of a state"):
        through(batches_of(), reader="PR")


@pytest.mark.parametrize("library", ["nnx", "clu"])
def test_logits_on_a_fixed_grid(library):
    labels, logits = binormal(2000)

    def auc(**options):
        if library == "clu":
            return (
                jaxauc.clu.auc(**options).from_model_output(labels=labels, logits=logits).compute()
            )
        metric = jaxauc.nnx.AUC(**options)
        metric.update(labels=labels, logits=logits)
        return metric.compute()

    for options in {"thresholds": np.linspace(0, 1, 200)}, {"num_thresholds": 200}:
        close(auc(**options), metrics.roc_auc_score(labels, np.ceil(199 * sigmoid(logits))))
    # Thresholds beyond [0, 1] can only be logits themselves.
    close(auc(thresholds=[-1, 2]), metrics.roc_auc_score(labels, np.digitize(logits, [-1, 2])))
