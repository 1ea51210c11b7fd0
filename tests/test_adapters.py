import chex
import flax.struct
import jax
import keras
import numpy as np
import pytest
from clu import metrics as clu_metrics
from sklearn import metrics
from support import binormal, close, import_nnx, same, sigmoid, streamed

import jaxauc

pytestmark = pytest.mark.usefixtures("standard_promotion")

LABELS, LOGITS = (x.reshape(4, 64) for x in binormal(256))
# Scores this far apart never share a bin, so the adapters must give the exact value.
LABELS, LOGITS = np.int32(LABELS), LOGITS.round(1)
MASK = np.arange(256).reshape(4, 64) < 250
WEIGHTS = np.random.default_rng(0).random((4, 64), np.float32)


@pytest.fixture
def nnx():
    return import_nnx()


def test_nnx_in_a_multi_metric_under_jit(nnx):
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


def test_nnx_with_an_axis_name(nnx):
    def auc(labels, logits):
        metric = jaxauc.nnx.AUC(axis_name="batch")
        metric.update(labels=labels, logits=logits)
        return metric.compute()

    expected = metrics.roc_auc_score(LABELS.ravel(), LOGITS.ravel())
    close(jax.pmap(auc, "batch")(LABELS, LOGITS), expected)


def test_nnx_names_a_missing_keyword(nnx):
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


def test_keras_fit_evaluate_save_and_load(tmp_path):
    keras.utils.set_random_seed(0)
    x, y, w = LOGITS.reshape(-1, 1), LABELS.ravel(), WEIGHTS.ravel()
    thresholds = np.linspace(-1, 1, 9)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(
        "sgd",
        keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[jaxauc.keras.AUC(name="auc")],
        weighted_metrics=[jaxauc.keras.AUC(name="pr", curve="pr", thresholds=thresholds)],
    )
    stop = keras.callbacks.EarlyStopping("val_auc", patience=5)
    fit = {"validation_data": (x, y, w), "batch_size": 128, "epochs": 2, "verbose": 0}
    history = model.fit(x, y, sample_weight=w, callbacks=[stop], **fit).history

    scores = model.predict(x, verbose=0)
    close(history["val_auc"][-1], metrics.roc_auc_score(y, scores))
    model.save(tmp_path / "model.keras")
    for each in model, keras.saving.load_model(tmp_path / "model.keras"):
        values = each.evaluate(x, y, sample_weight=w, batch_size=128, verbose=0, return_dict=True)
        close(values["auc"], history["val_auc"][-1])
        close(
            values["pr"], jaxauc.compute(streamed(y, scores, w, thresholds=thresholds), curve="PR")
        )


def test_keras_metric_alone():
    metric = jaxauc.keras.AUC(num_labels=np.int64(64), average="micro")
    metric = type(metric).from_config(metric.get_config())
    metric.update_state(1 - LABELS, LOGITS)
    metric.reset_state()
    close(metric(LABELS, LOGITS), metrics.roc_auc_score(LABELS.ravel(), LOGITS.ravel()))
