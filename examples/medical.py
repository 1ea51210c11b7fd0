"""The table of a medical paper, from generated X-rays with several findings.

Some labels are uncertain and are ignored. A patient has several X-rays, so the intervals resample
whole patients. Every figure is checked against scikit-learn, and the intervals against SciPy.
"""

import jax
import numpy as np
from scipy import stats
from sklearn import metrics

import jaxauc

FINDINGS = ["Effusion", "Edema", "Nodule", "Hernia"]
SUBGROUPS = ["under 50", "50 to 69", "70 and over"]
PATIENTS, UNCERTAIN = 1500, -1


def generate(rng):
    """Labels, scores, and each X-ray's patient and subgroup."""
    patients = np.repeat(np.arange(PATIENTS), rng.geometric(0.25, PATIENTS))
    shape = PATIENTS, len(FINDINGS)
    labels = np.int32(rng.random(shape) < [0.25, 0.12, 0.08, 0.04])[patients]
    noise = 0.7 * rng.normal(size=shape)[patients] + 0.7 * rng.normal(size=labels.shape)
    scores = 1 / (1 + np.exp(3 - noise - labels * [1.8, 2.0, 1.0, 2.2]))
    labels[rng.random(labels.shape) < 0.05] = UNCERTAIN
    return labels, scores, patients, rng.integers(len(SUBGROUPS), size=PATIENTS)[patients]


def figures(x):
    return {
        "AUC": jaxauc.compute(x, average=None),
        "Average precision": jaxauc.average_precision(x, average=None),
        "Sensitivity at 95%": jaxauc.operating_point(x, max_fpr=0.05).recall,
    }


def by_scikit_learn(labels, scores):
    labels, scores = labels[labels != UNCERTAIN], scores[labels != UNCERTAIN]
    fpr, tpr, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
    areas = metrics.auc(fpr, tpr), metrics.average_precision_score(labels, scores)
    return [*areas, tpr[fpr <= 0.05].max()]


def by_scipy(labels, scores, patients):
    """The interval of one finding's AUC, from resamples of patients."""

    def auc(drawn):
        weights = np.bincount(drawn, minlength=PATIENTS)[patients] * (labels != UNCERTAIN)
        return metrics.roc_auc_score(labels == 1, scores, sample_weight=weights)

    return stats.bootstrap([np.arange(PATIENTS)], auc, n_resamples=500, method="percentile", rng=0)


def main():
    labels, scores, patients, subgroups = generate(np.random.default_rng(0))
    options = {"mask": labels != UNCERTAIN, "num_labels": len(FINDINGS)}
    values = figures(jaxauc.exact(labels, scores, **options))
    lower, upper = jaxauc.bootstrap(
        figures,
        labels,
        scores,
        key=jax.random.key(0),
        clusters=patients,
        num_samples=500,
        **options,
    )
    print(f"{len(labels):,} X-rays of {PATIENTS:,} patients, with 95% intervals")
    print(f"{'':10}", *(f"{name:24}" for name in values))
    for i, finding in enumerate(FINDINGS):
        cells = (f"{x[i]:.3f} ({lower[k][i]:.3f} to {upper[k][i]:.3f})" for k, x in values.items())
        print(f"{finding:10}", *(f"{cell:24}" for cell in cells))
        expected = by_scikit_learn(labels[:, i], scores[:, i])
        assert np.allclose([x[i] for x in values.values()], expected, atol=1e-6)
    theirs = by_scipy(labels[:, 0], scores[:, 0], patients)
    ends = lower["AUC"][0], upper["AUC"][0]
    assert np.allclose(ends, theirs.confidence_interval, atol=theirs.standard_error / 2)

    state = jaxauc.init(num_labels=len(FINDINGS), num_slices=len(SUBGROUPS))
    state = jaxauc.update(state, labels, scores, mask=options["mask"], slices=subgroups)
    print(f"\n{'AUC':12}", *(f"{finding:>9}" for finding in FINDINGS))
    for i, aucs in enumerate(np.asarray(jaxauc.compute(state, average=None))):
        print(f"{SUBGROUPS[i]:12}", *(f"{auc:9.3f}" for auc in aucs))
        columns = zip(labels[subgroups == i].T, scores[subgroups == i].T, strict=True)
        assert np.allclose(aucs, [by_scikit_learn(*column)[0] for column in columns], atol=2e-4)


if __name__ == "__main__":
    main()
