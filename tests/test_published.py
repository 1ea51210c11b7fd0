"""Published results on other people's data. `JAXAUC_REFERENCE_DATA` names the folder."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from support import close, every_source, streamed

import jaxauc

# John Zech's CheXNet reproduction, on NIH ChestX-ray14 (Wang et al., 2017).
CHEXNET = {
    "Atelectasis": 0.8179808156,
    "Cardiomegaly": 0.9090149137,
    "Effusion": 0.8827164015,
    "Infiltration": 0.7156449830,
    "Mass": 0.8376837532,
    "Nodule": 0.7755751107,
    "Pneumonia": 0.7616870310,
    "Pneumothorax": 0.8776145243,
    "Consolidation": 0.8002045198,
    "Edema": 0.8944599671,
    "Emphysema": 0.9316231389,
    "Fibrosis": 0.8250897843,
    "Pleural_Thickening": 0.7889195976,
    "Hernia": 0.9175253237,
}


def load(path):
    return np.genfromtxt(path, delimiter=",", names=True)


@every_source
def test_chexnet(reference_data, source):
    data = load(reference_data / "chexnet_nih14.csv.gz")
    rows = (
        np.stack([data[f"{kind}_{name}"] for name in CHEXNET], 1) for kind in ("label", "score")
    )
    aucs = jaxauc.compute(source(*rows, num_labels=14), average=None)
    close(aucs, list(CHEXNET.values()), 1e-4 if source is streamed else 1e-6)


def test_chexnet_calibration(reference_data):
    data = load(reference_data / "chexnet_nih14.csv.gz")
    rows = [np.stack([data[f"{k}_{name}"] for name in CHEXNET], 1) for k in ("label", "score")]
    result = jaxauc.calibration(streamed(*rows, num_labels=14))
    bins = (np.ceil(10 * rows[1]) - 1).clip(0).astype(int)
    gaps = [np.bincount(b, gap) for b, gap in zip(bins.T, (rows[1] - rows[0]).T, strict=True)]
    close(result.ece, [np.abs(gap).sum() / len(data) for gap in gaps], 1e-4)
    close(result.brier, ((rows[1] - rows[0]) ** 2).mean(0), 1e-4)
    close(result.ratio, rows[1].sum(0) / rows[0].sum(0), 1e-4)


@every_source
@pytest.mark.parametrize(
    ("average", "weighted", "roc", "precision"),
    [
        ("macro", False, 0.8692636277, 0.6235660786),
        ("macro", True, 0.8681372605, 0.6326043567),
        ("weighted", False, 0.8683178674, 0.7388957372),
        ("weighted", True, 0.8643468830, 0.7315239701),
    ],
)
def test_yardstick(reference_data, source, average, weighted, roc, precision):
    """From tidymodels/yardstick, on the data of Kuhn and Johnson (2013)."""
    data = load(reference_data / "yardstick_hpc_cv.csv")
    scores = np.stack([data[f"score_{name}"] for name in ("VF", "F", "M", "L")], 1)
    x = source(data["label"], scores, data["weight"] if weighted else None, num_classes=4)
    errors = (5e-5, 5e-4) if source is streamed else (1e-6, 1e-6)
    close(jaxauc.compute(x, average=average), roc, errors[0])
    close(jaxauc.average_precision(x, average=average), precision, errors[1])


@every_source
@pytest.mark.parametrize(
    ("score", "auc", "variance", "raw", "standardized"),
    [
        ("wfns", 0.8236788618, 0.0014699147, 0.0334417344, 0.6496933390),
        ("ndka", 0.6119579946, 0.0031908105, 0.0107046070, 0.5300242476),
    ],
)
def test_asah(reference_data, source, score, auc, variance, raw, standardized):
    """From pROC's tests, on the data of Turck et al. (2010)."""
    data = load(reference_data / "asah.csv")
    x = source(data["label"], data[score])
    digits = 1e-10 if source is jaxauc.exact else 1e-6  # Ten decimals were published.
    close(jaxauc.compute(x), auc, digits)
    # A state cannot tell the order of two pairs of ndka values, which moves the variance.
    within = 2e-5 if (source, score) == (streamed, "ndka") else 1e-6
    close(
        jaxauc.confidence_interval(x, method="wald"),
        stats.norm.interval(0.95, auc, np.sqrt(variance)),
        within,
    )
    close(jaxauc.partial_auc(x, 0.1, standardized=False), raw, digits)
    close(jaxauc.partial_auc(x, 0.1), standardized, digits)


def test_asah_paired(reference_data):
    data = load(reference_data / "asah.csv")
    result = jaxauc.compare(data["label"], data["wfns"], data["s100b"])
    close([result.z, result.p_value], [2.2089835914, 0.0271757822])
    close(result.interval, [0.0104061770, 0.1742144192])


@every_source
def test_precrec(reference_data, source):
    data = load(reference_data / "precrec_p10n10.csv")
    x = source(data["label"], data["score"])
    close([jaxauc.compute(x), jaxauc.compute(x, curve="PR")], [0.72, 0.7397716], 1e-6)


@every_source
def test_ptbxl(reference_data, source):
    """The xresnet1d101 model of helme/ecg_ptbxl_benchmarking, with labels from PTB-XL."""
    data = np.load(reference_data / "ptbxl_ecg.npz")
    x = source(data["labels"], data["scores"], num_labels=71)
    errors = (1e-5, 2e-4) if source is streamed else (1e-6, 1e-6)
    close(jaxauc.compute(x), 0.9254358590, errors[0])
    close(jaxauc.average_precision(x), 0.3705829615, errors[1])


@pytest.mark.parametrize(
    ("name", "allowed"), [("german_credit_trees", 1e-6), ("pparg_docking", 3e-4)]
)
def test_small_real_sets(reference_data, name, allowed):
    """Loans from femifacia/american_credit_risk, and compounds from jrash/chemmodlab."""
    data = np.load(reference_data / f"{name}.npz")
    labels, scores = np.tile(data["labels"][:, None], 5), np.float32(data["scores"])
    state = streamed(labels, scores, num_labels=5)
    close(
        jaxauc.compute(state, average=None),
        metrics.roc_auc_score(labels, scores, average=None),
        allowed,
    )
    expected = metrics.average_precision_score(labels, scores, average=None)
    close(jaxauc.average_precision(state, average=None), expected, 3 * allowed)


@every_source
def test_voxceleb(reference_data, source):
    """From the R package DET, on VoxCeleb (Nagrani, Chung and Zisserman)."""
    data = np.load(reference_data / "voxceleb_trials.npz")
    x = source(np.tile(data["labels"][:, None], 3), data["scores"], num_labels=3)
    errors = (1e-5, 2e-4) if source is streamed else (1e-6, 1e-6)
    close(jaxauc.compute(x, average=None), [0.9656619915, 0.9873795501, 0.9878271238], errors[0])
    precisions = [0.9688960740, 0.9881119852, 0.9884594655]
    close(jaxauc.average_precision(x, average=None), precisions, errors[0])
    rates = [0.0967282293, 0.0568860635, 0.0556349643]
    close(jaxauc.equal_error_rate(x, average=None), rates, errors[1])
