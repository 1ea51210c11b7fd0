import jax
import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from support import S, Y, awkward, binormal, close, close_or_nan, nan_because, pairwise_auc

import jaxauc

jitted = jax.jit(jaxauc.grouped_auc, static_argnames="average")
eager_and_jit = pytest.mark.parametrize("grouped_auc", [jaxauc.grouped_auc, jitted])


@eager_and_jit
@pytest.mark.filterwarnings("ignore::jaxauc.NaNWarning")
@pytest.mark.slow
def test_agrees_with_a_loop_over_groups(grouped_auc):
    for seed in range(30):
        labels, scores, weights = awkward(seed)
        rng = np.random.default_rng(seed)
        groups = rng.choice(rng.integers(-(2**31), 2**31, 50), 300)
        weights *= np.float32(10.0) ** np.float32(groups % 7)
        mask = rng.random(300) < 0.9
        present = mask & (weights > 0)
        aucs, masses = [], []
        for group in np.unique(groups):
            y, s, w = (x[present & (groups == group)] for x in (labels, scores, weights))
            aucs.append(pairwise_auc(y, s, w) if 0 < y.sum() < len(y) else np.nan)
            masses.append((w[y].sum(dtype=float), w[~y].sum(dtype=float)))
        aucs, (p, n) = np.array(aucs), np.transpose(masses)
        rows = labels, np.where(mask, scores, np.nan), groups, weights
        each = grouped_auc(*rows, mask=mask, average=None)
        close_or_nan(each[: len(aucs)], aucs)
        assert np.isnan(each[len(aucs) :]).all()
        for average, importance in {
            "macro": p * 0 + 1,
            "weighted": p,
            "micro": p * n,
            "rows": p + n,
        }.items():
            expected = np.average(aucs[p * n > 0], weights=importance[p * n > 0])
            close(grouped_auc(*rows, mask=mask, average=average), expected)


@eager_and_jit
def test_late_groups_are_as_precise_as_early_ones(grouped_auc):
    _, scores = binormal(400_000)
    scores, labels = scores.reshape(-1, 10), np.tile(np.arange(10) < 3, (40_000, 1))
    expected = (stats.rankdata(scores, axis=1)[:, :3].sum(1) - 6) / 21
    close(grouped_auc(labels, scores, np.arange(40_000), average=None)[:40_000], expected)


@eager_and_jit
@pytest.mark.filterwarnings("ignore::jaxauc.NaNWarning")
def test_a_group_that_is_all_masked_keeps_its_place(grouped_auc):
    groups = np.repeat([10, 20, 30], 2)
    each = grouped_auc(
        np.tile([0, 1], 3), np.array([1, 2, 1, 2, 2, 1]), groups, mask=groups != 20, average=None
    )
    close_or_nan(each[:3], [1, np.nan, 0])


def test_wide_host_ids_and_scores():
    groups = np.array([5, 5, 5 + 2**32, 5 + 2**32])
    close(jaxauc.grouped_auc(Y, 1 + 1e-12 * np.array([1, 2, 4, 3]), groups, average=None), [1, 0])


def test_bad_input():
    nan_because("both positives and negatives", jaxauc.grouped_auc, Y, S, Y)
    nan_because("negative label", jaxauc.grouped_auc, [0, 1, 0, -1], S, [0, 0, 1, 1])
    nan_because("no rows", jaxauc.grouped_auc, [], [], [])
    assert np.isnan(jitted(Y[:0], S[:0], Y[:0]))
    with pytest.raises(ValueError, match="integer ids"):
        jaxauc.grouped_auc(Y, Y, S)
    with pytest.raises(ValueError, match=r"groups \(3,\)"):
        jaxauc.grouped_auc(Y, S, [1, 2, 3])


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_grouped_buffer_is_read_label_by_label(transform):
    labels, scores = (x.reshape(-1, 2) for x in binormal(200))
    users, mask = np.arange(100) % 4, scores > -1.5
    buffer = jaxauc.init(capacity=120, grouped=True, num_labels=2)
    buffer = jaxauc.update(buffer, labels, scores, mask=mask, groups=users)
    by_user = [
        [
            metrics.roc_auc_score(labels[rows, i], scores[rows, i])
            for rows in (users == np.c_[:4]) & mask[:, i]
        ]
        for i in (0, 1)
    ]
    close(transform(jaxauc.grouped_auc)(buffer), np.mean(by_user, 1))
    close(jaxauc.grouped_auc(jaxauc.select(buffer, label=1), average=None), by_user[1])


def test_a_buffer_that_has_no_grouped_auc():
    start = jaxauc.init(capacity=3, grouped=True)
    nan_because("room for 3", jaxauc.grouped_auc, jaxauc.update(start, Y, S, groups=1))
    nan_because("swapped", jaxauc.grouped_auc, jaxauc.update(start, S[:2], Y[:2], groups=1))
    nan_because("no rows", jaxauc.grouped_auc, start)
    for x in jaxauc.init(capacity=3), jaxauc.init(), Y:
        with pytest.raises(TypeError, match="grouped=True"):
            jaxauc.grouped_auc(x)
    with pytest.raises(ValueError, match="mask"):
        jaxauc.grouped_auc(start, mask=True)
