import functools

import jax
import keras
import numpy as np
import pytest
from sklearn import metrics
from support import binormal, close, nan_because, same, sigmoid, streamed

import jaxauc

pytestmark = pytest.mark.usefixtures("standard_promotion")

LABELS, LOGITS = (x.reshape(4, 64) for x in binormal(256))
# Scores this far apart never share a bin, so the metric must give the exact value.
LABELS, LOGITS = np.int32(LABELS), LOGITS.round(1)
WEIGHTS = np.random.default_rng(0).random((4, 64), np.float32)


@pytest.mark.slow
def test_fit_evaluate_save_and_load(tmp_path):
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


def test_metric_alone():
    metric = jaxauc.keras.AUC(num_labels=np.int64(64), average="micro")
    metric = type(metric).from_config(metric.get_config())
    metric.update_state(1 - LABELS, LOGITS)
    metric.reset_state()
    close(metric(LABELS, LOGITS), metrics.roc_auc_score(LABELS.ravel(), LOGITS.ravel()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"curve": "pr"},
        {"curve": "PRGAIN", "multi_label": True},
        {"curve": "PR", "summation_method": "Majoring", "thresholds": [0.6, 0.3]},
        {"summation_method": "minoring", "from_logits": True},
        {"from_logits": True, "thresholds": [0.5, 0.25]},
        {"multi_label": True, "num_labels": 4, "label_weights": [1, 0, 2, 0.5]},
        {"multi_label": True, "label_weights": [1, 0, 2, 0.5], "curve": "PR"},
        {"label_weights": [1, 0, 2, 0.5]},
    ],
    ids=str,
)
@pytest.mark.slow
def test_gives_the_numbers_of_keras_from_its_config(options):
    theirs = keras.metrics.AUC(**options)
    scores = LOGITS.T if options.get("from_logits") else sigmoid(LOGITS.T)
    candidates = jaxauc.keras.AUC(200, **options), jaxauc.keras.AUC.from_config(theirs.get_config())
    for weights in None, WEIGHTS.T, WEIGHTS[0], 2.0:
        expected = theirs(LABELS.T, scores, weights)
        close([ours(LABELS.T, scores, weights) for ours in candidates], expected, 2e-6)


def test_positional_arguments_and_dtype():
    metric = jaxauc.keras.AUC(3, "ROC", "interpolation", "mine", "float16")
    result = metric([0, 0, 1, 1], [0, 0.5, 0.3, 0.9])
    assert (metric.name, result.dtype, result) == ("mine", np.float16, 0.75)
    assert metric.from_config(metric.get_config()).dtype == "float16"


def test_the_default_grid_does_not_squash_logits():
    close(jaxauc.keras.AUC(from_logits=True)([0, 1, 0, 1], [21.0, 24, 27, 30]), 0.75)


def test_a_weighted_mean_leaves_out_an_absent_label_but_not_an_invalid_one():
    labels, options = LABELS.T * [1, 1, 0, 1], {"multi_label": True, "label_weights": [1, 3, 9, 0]}
    expected = np.average(
        metrics.roc_auc_score(LABELS.T, LOGITS.T, average=None), weights=[1, 3, 0, 0]
    )
    close(jaxauc.keras.AUC(**options)(labels, LOGITS.T), expected)
    nan_because("negative label", jaxauc.keras.AUC(**options), labels - [0, 0, 1, 0], LOGITS.T)


@pytest.mark.parametrize(
    "options",
    [
        {"label_weights": [1, -1, 1, 1]},
        {"label_weights": [1, 1]},
        {"label_weights": [1, 1], "multi_label": True},
        {"label_weights": [1] * 4, "num_labels": 4, "average": "micro"},
    ],
)
def test_bad_label_weights(options):
    with pytest.raises(ValueError, match="label_weights"):
        jaxauc.keras.AUC(**options)(LABELS.T, LOGITS.T)


def identity_model(shape, *layers):
    last = keras.layers.Dense(shape[-1], kernel_initializer="identity")
    return keras.Sequential([keras.Input(shape), *layers, last])


@pytest.mark.slow
def test_a_mask_hides_padding():
    real = np.arange(64) < [[32], [20], [64], [9]]
    x = np.where(real, LOGITS, 99)[..., None]
    model = identity_model((64, 1), keras.layers.Masking(99.0))
    model.compile(loss="mse", metrics=[jaxauc.keras.AUC(name="auc")])
    expected = metrics.roc_auc_score(LABELS[real], LOGITS[real])
    close(model.evaluate(x, LABELS[..., None], verbose=0, return_dict=True)["auc"], expected)
    close(jaxauc.keras.AUC()(LABELS, model(x)), expected)

    # The training steps of `fit` lose the mask, so the manual says to pass it as weights.
    model.compile(keras.optimizers.SGD(0.0), "mse", weighted_metrics=[jaxauc.keras.AUC(name="auc")])
    rows = x, LABELS[..., None]
    history = model.fit(
        *rows, sample_weight=np.float32(real), validation_data=rows, verbose=0
    ).history
    close([history["auc"], history["val_auc"]], expected)


def test_inside_a_mixed_precision_layer_with_slices():
    class Measured(keras.layers.Layer):
        def __init__(self):
            super().__init__(dtype="mixed_bfloat16")
            self.auc = jaxauc.keras.AUC(num_slices=2, thresholds=np.arange(-50, 50) / 10 + 0.05)

        def call(self, scores, labels, slices):
            self.auc.update_state(labels, scores, slices=slices)
            return scores

    layer, slices = Measured(), np.float32(WEIGHTS < 0.5)
    for _ in range(2):
        layer(LOGITS, LABELS, slices)
    expected = [metrics.roc_auc_score(LABELS[slices == i], LOGITS[slices == i]) for i in (0, 1)]
    close(layer.auc.result(), expected)
    close(np.sum(jaxauc.totals(layer.auc.state)), 512)


@keras.saving.register_keras_serializable("tests")
def recall_at_fpr(state):
    return {"recall": jaxauc.operating_point(state, max_fpr=0.1).tpr.mean()}


@pytest.mark.slow
def test_readers_stop_a_fit_early_and_are_saved(tmp_path):
    x, y, small = LOGITS.T, LABELS.T, {"multi_label": True, "capacity": 64}
    partial = functools.partial(jaxauc.partial_auc, max_fpr=0.2)
    model = identity_model((4,))
    model.compile(
        keras.optimizers.SGD(0.0),
        "mse",
        metrics=[
            jaxauc.keras.AUC(name="map", reader=jaxauc.average_precision, **small),
            jaxauc.keras.AUC(name="partial", reader=partial, **small),
            jaxauc.keras.AUC(reader=recall_at_fpr, **small),
        ],
    )
    stop = keras.callbacks.EarlyStopping("map", patience=1)
    history = model.fit(x, y, epochs=9, callbacks=[stop], verbose=0).history
    assert len(history["map"]) == 2
    model.save(tmp_path / "model.keras")
    values = keras.saving.load_model(tmp_path / "model.keras").evaluate(
        x, y, verbose=0, return_dict=True
    )
    close([history["map"][-1], values["map"]], metrics.average_precision_score(y, x))
    close(values["partial"], metrics.roc_auc_score(y, x, max_fpr=0.2))
    curves = [
        metrics.roc_curve(*rows, drop_intermediate=False)
        for rows in zip(LABELS, LOGITS, strict=True)
    ]
    close(values["recall"], np.mean([tpr[fpr <= 0.1].max() for fpr, tpr, _ in curves]))


@pytest.mark.parametrize(
    "options", [{"num_thresholds": 7}, {"thresholds": [0.6, 0.3, 0.3], "multi_label": True}]
)
def test_a_fixed_grid_has_the_attributes_of_keras(options):
    ours, theirs = jaxauc.keras.AUC(**options), keras.metrics.AUC(**options)
    for metric in ours, theirs:
        metric.update_state(LABELS.T, sigmoid(LOGITS.T + 0.05), WEIGHTS.T)
    for name in "true_positives", "false_positives", "true_negatives", "false_negatives":
        close(getattr(ours, name), getattr(theirs, name).numpy(), 1e-4)
        with pytest.raises(AttributeError, match=r"jaxauc\.confusion"):
            getattr(jaxauc.keras.AUC(), name)
    close(ours.thresholds, theirs.thresholds, 1e-12)
    assert ours.num_thresholds == theirs.num_thresholds


@pytest.mark.slow
def test_two_metrics_have_their_own_paths_in_a_state_tree():
    def compiled():
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, name="d")], name="m")
        areas = jaxauc.keras.AUC(name="roc"), jaxauc.keras.AUC(name="pr", curve="PR")
        model.compile("sgd", "mse", metrics=list(areas))
        model.evaluate(LOGITS.reshape(-1, 1), LABELS.ravel(), verbose=0)
        return model, areas

    (model, areas), (other, restored) = compiled(), compiled()
    other.set_state_tree({"metrics_variables": model.get_state_tree()["metrics_variables"]})
    same([x.state for x in restored], [x.state for x in areas])


def test_a_state_tree_of_release_0_3_moves_under_the_metrics_name():
    """That release put a lone metric's arrays at the top of `metrics_variables`."""
    state = streamed(LABELS, sigmoid(LOGITS), num_thresholds=9)
    saved = {f"array_{i}": x for i, x in enumerate(jax.tree.leaves(state))}
    model, metric = identity_model((1,)), jaxauc.keras.AUC(9, name="auc")
    model.compile("sgd", "mse", metrics=[metric])
    model.evaluate(np.float32([[0], [0]]), np.float32([0, 1]), verbose=0)
    model.set_state_tree({"metrics_variables": {"auc": saved}})
    same(metric.state, state)


def test_a_grouped_buffer_is_a_reader_that_can_be_saved():
    metric = jaxauc.keras.AUC(capacity=256, grouped=True, reader=jaxauc.grouped_auc)
    metric = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(metric))
    metric.update_state(LABELS, LOGITS, groups=np.arange(4))
    close(metric.result(), metrics.roc_auc_score(LABELS.T, LOGITS.T))


@pytest.mark.parametrize(
    ("reader", "worse"), [(jaxauc.equal_error_rate, 0.9), (jaxauc.compute, 0.1)]
)
def test_callbacks_know_which_way_is_better(reader, worse):
    model = identity_model((1,))
    model.compile("sgd", "mse", metrics=[jaxauc.keras.AUC(9, name="figure", reader=reader)])
    model.evaluate(np.float32([[0], [0]]), np.float32([0, 1]), verbose=0)
    stop, model.stop_training = keras.callbacks.EarlyStopping("figure"), False
    stop.set_model(model)
    for epoch, value in enumerate([0.5, worse]):
        stop.on_epoch_end(epoch, {"figure": value})
    assert model.stop_training


def test_keras_own_enums_are_taken():
    theirs = keras.metrics.AUC(curve="PR", summation_method="minoring")
    config = jaxauc.keras.AUC(
        curve=theirs.curve, summation_method=theirs.summation_method
    ).get_config()
    assert (config["curve"], config["summation_method"]) == ("PR", "minoring")


def passing_through(metric, num_labels):
    """A model that gives back its input."""
    model = keras.Sequential([keras.Input((num_labels,)), keras.layers.Identity()])
    model.compile(loss="mse", metrics=[metric])
    return model


def test_read_every_affects_only_the_logs_of_single_steps():
    labels, scores = (np.float32(x).reshape(160, 2) for x in binormal(320))
    so_far = [metrics.roc_auc_score(labels[:n], scores[:n]) for n in range(20, 161, 20)]
    metric, logged = jaxauc.keras.AUC(name="auc", num_labels=2, capacity=160, read_every=3), []
    model = passing_through(metric, 2)

    class Log(keras.callbacks.Callback):
        def on_test_batch_end(self, batch, logs):
            logged.append((batch, logs["auc"]))

    for _ in range(2):
        logged.clear()
        result = model.evaluate(
            scores, labels, batch_size=20, verbose=0, return_dict=True, callbacks=[Log()]
        )
        close([value for _, value in sorted(logged)], [so_far[step // 3 * 3] for step in range(8)])
        close(result["auc"], so_far[-1])
    close(model.test_on_batch(scores[:20], labels[:20], return_dict=True)["auc"], so_far[0])

    @jax.jit
    def step(variables, *batch):
        variables = metric.stateless_update_state(variables, *batch)
        return variables, metric.stateless_result(variables)

    close(step([x.value for x in metric.variables], labels[20:40], scores[20:40])[1], so_far[1])
    assert jaxauc.keras.AUC.from_config(metric.get_config()).get_config()["read_every"] == 3
    with pytest.raises(ValueError, match="read_every must"):
        jaxauc.keras.AUC(read_every=0)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU is slow enough to warn")
def test_many_labels_warn_once_unless_read_every_is_given():
    rows, options = np.float32(np.eye(9)), {"num_labels": 9, "capacity": 9}
    with pytest.warns(UserWarning, match="slow for 9 labels.*read_every") as caught:
        passing_through(jaxauc.keras.AUC(**options), 9).evaluate(
            rows, rows, batch_size=5, verbose=0
        )
    assert len(caught) == 1
    passing_through(jaxauc.keras.AUC(read_every=1, **options), 9).evaluate(rows, rows, verbose=0)
