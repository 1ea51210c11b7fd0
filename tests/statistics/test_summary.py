import functools
import json
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from sklearn import metrics
from support import S, Y, binormal, close, compilations, every_source, streamed

import jaxauc

LABELS, SCORES = (x.reshape(-1, 2) for x in binormal(600))
SLICES = np.arange(300) % 3


def rows_of(table):
    assert json.loads(json.dumps(table, allow_nan=False)) == table
    assert {type(x) for column in table.values() for x in column} <= {str, int, float, type(None)}
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


@every_source
def test_one_label_is_one_row(source):
    x = source(Y, S)
    (row,) = rows_of(jaxauc.summary(x, level=0.8))
    assert list(row.items())[:5] == [
        *(("slice", None), ("label", None), ("positives", 2), ("negatives", 2), ("invalid", 0))
    ]
    assert list(row)[5:] == ["roc_auc", "roc_auc_lower", "roc_auc_upper", "average_precision"]
    close(list(row.values())[5:], [0.75, *jaxauc.confidence_interval(x, level=0.8), 5 / 6])


def test_slices_and_labels_against_scikit_learn():
    state = jaxauc.update(jaxauc.init(num_slices=3, num_labels=2), LABELS, SCORES, slices=SLICES)
    readers = {"partial": lambda x: jaxauc.partial_auc(x, 0.3)}
    with compilations() as compiled:
        table = jaxauc.summary(
            state, label_names=np.array(["a", "b"]), slice_names=range(7, 10), readers=readers
        )
    assert not compiled
    rows = rows_of(table)
    names = [(row["slice"], row["label"]) for row in rows]
    assert names == [(s, label) for s in (7, 8, 9, "all") for label in ("a", "b", "macro")]
    for row in rows:
        kept = slice(None) if row["slice"] == "all" else row["slice"] - 7 == SLICES
        column = {"a": 0, "b": 1, "macro": slice(None)}[row["label"]]
        y, s = LABELS[kept][:, column], SCORES[kept][:, column]
        close(row["roc_auc"], metrics.roc_auc_score(y, s), 1e-4)
        close(row["average_precision"], metrics.average_precision_score(y, s), 1e-3)
        close(row["partial"], metrics.roc_auc_score(y, s, max_fpr=0.3), 1e-3)
        if row["label"] == "macro":
            assert row["positives"] is row["roc_auc_lower"] is None
        else:
            assert (row["positives"], row["negatives"]) == (y.sum(), (~y).sum())


@every_source
def test_a_value_that_does_not_exist_is_none_and_leaves_the_mean(source):
    x = source(np.stack([Y, 0 * Y, 0 * Y + 1], 1), np.stack([S] * 3, 1), num_labels=3)
    table = jaxauc.summary(x, readers={"eer": jaxauc.equal_error_rate})
    assert table["label"] == [0, 1, 2, "macro"]
    assert table["roc_auc"] == [0.75, None, None, 0.75]
    assert table["eer"] == [0.5, None, None, 0.5]
    assert table["roc_auc_upper"][1:] == [None] * 3
    close(table["average_precision"][3], (5 / 6 + 1) / 2)


def test_an_invalid_row_is_counted_and_explained():
    state = streamed(np.stack([Y, Y - (S > 0.7) * 2], 1), np.stack([S, S], 1), num_labels=2)
    with pytest.warns(jaxauc.NaNWarning, match="negative label for label 1"):
        table = jaxauc.summary(state)
    assert (table["invalid"], table["roc_auc"]) == ([0, 1, None], [0.75, None, None])


def test_dates_as_names_become_text():
    days = np.array(["2024-06-10", "2024-06-11"], "datetime64[D]")
    table = jaxauc.summary(jaxauc.init(num_slices=2), slice_names=days)
    assert table["slice"] == ["2024-06-10", "2024-06-11", "all"]


def test_counts_keep_every_digit():
    state = jaxauc.update(streamed([1, 0], [0.5, 0.4], [2.0**40, 0.25]), [1], [0.5])
    table = jaxauc.summary(state)
    assert (table["positives"], table["negatives"]) == ([2**40 + 1], [0.25])


def test_a_reader_of_a_buffer_gets_its_groups():
    buffer = jaxauc.update(jaxauc.init(capacity=9, grouped=True), Y, S, groups=[0, 0, 1, 1])
    assert jaxauc.summary(buffer, readers={"by_user": jaxauc.grouped_auc})["by_user"] == [1]


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("label_names", {"label_names": ["a"]}),
        ("slice_names", {"slice_names": ["a", "b"]}),
        ("level", {"level": 95}),
        ("readers must be a dict", {"readers": [jaxauc.compute]}),
        ("new column", {"readers": {"roc_auc": jaxauc.compute}}),
        ("A reader is", {"readers": {"partial": jaxauc.partial_auc}}),
        (r"readers\['curve'\] must give one number", {"readers": {"curve": jaxauc.roc_curve}}),
    ],
)
def test_bad_arguments(message, options):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxauc.summary(jaxauc.exact(LABELS, SCORES, num_labels=2), **options)


def test_what_has_no_summary():
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(jaxauc.summary)(jaxauc.init())
    with pytest.raises(ValueError, match="Expected an AUC state"):
        jaxauc.summary(jaxauc.log_loss.init())


def test_threads_leave_no_warning_switched_off():
    """Two threads overlap in `summary`, and the first to enter is the first to leave."""
    state = jaxauc.update(jaxauc.init(num_thresholds=3), [0, 1], [0.1, 0.9])
    entered, may_leave = ([threading.Event(), threading.Event()] for _ in range(2))

    def wait(number, _):
        entered[number].set()
        return may_leave[number].wait(60)

    filters, calls = list(warnings.filters), []
    with ThreadPoolExecutor(2) as pool:
        for number in 0, 1:
            readers = {"wait": functools.partial(wait, number)}
            calls.append(pool.submit(jaxauc.summary, state, readers=readers))
            assert entered[number].wait(60)
        with pytest.warns(jaxauc.NaNWarning):
            jaxauc.roc_auc_score([0, 0], [0.1, 0.2])
        for event, call in zip(may_leave, calls, strict=True):
            event.set()
            assert call.result()["wait"] == [1]
    assert warnings.filters == filters
