"""What earlier releases computed and stored. Never write those files again: add a migration."""

import pickle
import tarfile

import golden
import jax
import keras
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx, serialization
from golden import tables
from sklearn import metrics
from support import DATA, close, same

import jaxauc

pytestmark = [
    pytest.mark.usefixtures("standard_promotion"),
    pytest.mark.filterwarnings("ignore::jaxauc.CrowdingWarning"),
]
OPTIONS = {
    "high": {"resolution": "high-v1"},
    "medium": {"resolution": "medium-v1", "num_labels": 2},
    "low": {"resolution": "low-v1", "num_labels": 2, "num_slices": 3, "soft_labels": True},
    "even": {"num_thresholds": 50},
    "custom": {"thresholds": [0.2, 0.37, 0.6]},
    "capacity": {"capacity": 1200},
    "window": {"window": 100, "grouped": True},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("released")
    with tarfile.open(DATA / "v1/0.3.1.tar.xz") as archive:
        archive.extractall(path, filter="data")
    return path


@pytest.fixture(scope="module")
def rows(folder):
    return dict(np.load(folder / "rows.npz"))


def empty(kind):
    return jaxauc.log_loss.init() if kind == "log_loss" else jaxauc.init(**OPTIONS[kind])


def add(kind, state, rows):
    ids = {"low": {"slices": rows["ids"]}, "window": {"groups": rows["ids"]}}.get(kind, {})
    weights = None if kind == "high" else rows["weights"]
    return jaxauc.update(state, rows["labels"], rows["scores"], weights, **ids)


def assert_same_counts(a, b):
    if isinstance(a, jaxauc.Buffer):
        return same(a, b)
    assert list(a.counts) == list(b.counts)
    np.testing.assert_allclose(tables(a).sum(0), tables(b).sum(0), rtol=1e-6)


@pytest.mark.parametrize("kind", [*OPTIONS, "log_loss"])
def test_states_open_whole_and_go_on_counting(folder, rows, kind):
    fresh, saved = add(kind, empty(kind), rows), (folder / f"{kind}.msgpack").read_bytes()
    target = {
        "step": np.zeros((), np.int32),
        "states": {k: empty(k) for k in [*OPTIONS, "log_loss"]},
    }
    with ocp.StandardCheckpointer() as checkpointer:
        opened = [
            checkpointer.restore(folder / "orbax", target)["states"][kind],
            jaxauc.from_checkpoint(checkpointer.restore(folder / "orbax")["states"][kind]),
            serialization.from_bytes(empty(kind), saved),
            jaxauc.from_checkpoint(serialization.msgpack_restore(saved)),
            pickle.loads((folder / f"{kind}.pickle").read_bytes()),
        ]
    for state in opened:
        assert_same_counts(state, fresh)
        assert_same_counts(add(kind, state, rows), add(kind, fresh, rows))
        if kind != "window":
            assert_same_counts(
                state + fresh, add(kind, fresh, rows) if kind != "capacity" else fresh + fresh
            )


@pytest.mark.parametrize("kind", ["high", "medium", "low"])
@pytest.mark.parametrize("curve", ["ROC", "PR"])
def test_bounds_hold_and_are_no_wider(folder, rows, kind, curve):
    state = pickle.loads((folder / f"{kind}.pickle").read_bytes())
    labels, scores, weights = rows["labels"], rows["scores"], rows["weights"]
    oracle = metrics.roc_auc_score if curve == "ROC" else metrics.average_precision_score
    if kind == "high":
        expected = oracle(labels.ravel(), scores.ravel())
    else:
        masks = [rows["ids"] == i for i in range(3)] if kind == "low" else [rows["ids"] >= 0]
        expected = [oracle(labels[k], scores[k], sample_weight=weights[k]) for k in masks]
    (lower, upper), (old_lower, old_upper) = (
        jaxauc.bounds(state, curve=curve),
        rows[f"{kind} {curve}"],
    )
    assert np.all(lower <= np.array(expected)) and np.all(np.array(expected) <= upper)
    assert np.all(upper - lower <= old_upper - old_lower + 1e-3)


def test_the_two_formats_do_not_merge(folder):
    with pytest.raises(ValueError, match=r"v1,grid=high and v2,grid=high.*high-v1"):
        pickle.loads((folder / "high.pickle").read_bytes()) + jaxauc.init()


def test_nnx(folder, rows):
    expected = add("high", add("high", empty("high"), rows), rows)
    loaded = nnx.MultiMetric(auc=jaxauc.nnx.AUC())
    restored = nnx.MultiMetric(auc=jaxauc.nnx.AUC(resolution="high-v1"))
    with ocp.StandardCheckpointer() as checkpointer:
        loaded.auc.load(jaxauc.from_checkpoint(checkpointer.restore(folder / "nnx")["auc"]))
        nnx.update(restored, checkpointer.restore(folder / "nnx", nnx.state(restored)))
    for metric in loaded, restored:
        nnx.jit(lambda metric: metric.update(labels=rows["labels"], logits=rows["scores"]))(metric)
        same(metric.auc.state, expected)
    with pytest.raises(ValueError, match="got v1,grid=low,labels=2"):
        jaxauc.nnx.AUC().load(jaxauc.init(resolution="low-v1", num_labels=2))


def test_clu(folder, rows):
    metric = pickle.loads((folder / "clu.pickle").read_bytes())
    merged = metric.merge(
        type(metric).from_model_output(labels=rows["labels"], logits=rows["scores"])
    )
    same(merged.state, add("high", add("high", empty("high"), rows), rows))
    assert merged.compute() == jaxauc.compute(merged.state)


@pytest.mark.slow
def test_keras(folder, rows):
    labels, scores = np.float32(rows["labels"]), rows["scores"]
    metric = jaxauc.keras.AUC(resolution="high-v1")
    for variable, value in zip(
        metric.variables, np.load(folder / "keras_variables.npz").values(), strict=True
    ):
        variable.assign(value)
    metric.update_state(labels, scores)
    same(*jax.device_get((metric.state, add("high", add("high", empty("high"), rows), rows))))
    # A model's file holds no counts, so its metric starts on the current grid.
    values = keras.saving.load_model(folder / "model.keras").evaluate(
        scores, labels, verbose=0, return_dict=True
    )
    close(values["auc"], metrics.roc_auc_score(labels.ravel(), scores.ravel()), 1e-4)


@pytest.mark.parametrize("source", golden.SOURCES)
def test_results_and_stored_bytes(source):
    with np.load(DATA / "v1/golden.npz") as file:
        recorded = dict(file)
    for name, value in golden.results(source).items():
        np.testing.assert_allclose(value, recorded[name], rtol=1e-6, err_msg=name)


PICKLED = {
    "settings": "NameWithThresholds",
    "adapting": "Recipe Keywords",
    "tally": "Interval",
    "inputs.options": "Task",
    "inputs.explanations": "CrowdingWarning NaNWarning",
    "exact.exact": "Exact",
    "exact.buffer": "Rows rows",
    "readers.areas": "Area compute average_precision partial_auc",
    "readers.bounds": "bounds",
    "readers.calibration": "Calibration calibration",
    "readers.curves": "PrCurve RocCurve confusion pr_curve roc_curve",
    "readers.intervals": "confidence_interval",
    "readers.operating": "equal_error_rate operating_point precision_at_k",
    "readers.points": "Confusion OperatingPoint TopRows",
    "readers.totals": "Totals check totals",
    "statistics.compare": "Comparison",
    "statistics.grouped": "grouped_auc",
    "statistics.jackknife": "jackknife",
    "statistics.summary": "summary",
}


@pytest.mark.parametrize("module", PICKLED)
def test_what_pickles_name_stays_where_it_is(module):
    """These are the classes in states, metrics and results, and the functions for `reader=`."""
    for name in PICKLED[module].split():
        assert pickle.loads(f"cjaxauc._src.{module}\n{name}\n.".encode()).__name__ == name
