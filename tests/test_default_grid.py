import hashlib

import jax
import numpy as np
import pytest
from families import families
from sklearn import metrics
from support import awkward, close, defined_average_precision, pairwise_auc, streamed

import jaxauc
from jaxauc._src.grids.default import RESOLUTIONS

FAMILIES = families()
resolutions = pytest.mark.parametrize("resolution", RESOLUTIONS)


@pytest.mark.parametrize("name", FAMILIES)
def test_error_on_each_family(name):
    labels, scores, (roc_error, precision_error) = FAMILIES[name]
    state = streamed(labels, scores)
    close(jaxauc.compute(state), metrics.roc_auc_score(labels, scores), roc_error)
    expected = metrics.average_precision_score(labels, scores)
    close(jaxauc.average_precision(state), expected, precision_error)


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("probabilities", 2e-3),
        ("logits", 2e-3),
        ("click rates", 2e-3),
        ("narrow, 1% outliers", 0.04),
    ],
)
def test_bounds_are_narrow(name, width):
    lower, upper = jaxauc.bounds(streamed(*FAMILIES[name][:2]))
    assert 0 < upper - lower < width


@pytest.mark.parametrize("options", [{}, {"resolution": "low"}, {"thresholds": [-1, 0, 0.37, 1]}])
def test_bounds_hold_the_exact_and_the_reported_value(options):
    for seed in range(400):
        labels, scores, weights = awkward(seed)
        state = streamed(labels, scores, weights, **options)
        for curve, oracle, reader in [
            ("ROC", pairwise_auc, jaxauc.compute),
            ("PR", defined_average_precision, jaxauc.average_precision),
        ]:
            lower, upper = map(float, jaxauc.bounds(state, curve=curve))
            assert lower <= round(oracle(labels, scores, weights), 12) <= upper, (seed, curve)
            assert lower <= float(reader(state)) <= upper, (seed, curve)


def test_size():
    def size(**options):
        return sum(leaf.nbytes for leaf in jax.tree.leaves(jaxauc.init(**options)))

    assert size() <= 512 * 1024
    assert size(resolution="low") <= 32 * 1024
    assert size(num_labels=64) == 64 * size()
    assert size(num_classes=1000) == 1000 * size(resolution="low")


def ascending_floats():
    """Every 257th float32, and all of those near each power of two."""
    near_edges = (np.arange(256)[:, None] << 23) + np.arange(-5000, 5000)
    bits = np.sort(np.append(np.arange(0, 0x7F800000, 257), near_edges.clip(0, 0x7F800000)))
    positive = bits.astype(np.uint32).view(np.float32)
    return np.concatenate([-positive[::-1], positive])


@pytest.mark.parametrize(
    ("resolution", "digest"), [("high", "90a56238a7418753"), ("low", "88a9563e71be6355")]
)
def test_key_is_monotone_and_pinned(resolution, digest):
    """A change of digest is a change of the stored format."""
    grid, scores = RESOLUTIONS[resolution], ascending_floats()
    keys = np.asarray(jax.jit(grid.key)(scores)).astype("<i8")
    assert (np.diff(keys) >= 0).all()
    assert keys[len(keys) // 2 - 1] == keys[len(keys) // 2]  # -0.0 and 0.0
    assert keys[0] == 0 and keys[-1] // grid.parts < grid.table_sizes[0]
    coarse, fine = jax.jit(grid.bins)(scores)
    np.testing.assert_array_equal(coarse, keys // grid.parts)
    np.testing.assert_array_equal(fine, keys % grid.table_sizes[1])
    assert hashlib.sha256(keys.tobytes()).hexdigest()[:16] == digest


@resolutions
@pytest.mark.parametrize("edge", [0, 0.5, 1, np.inf])
def test_edges_are_exact_even_in_a_crowded_grid(resolution, edge):
    rng = np.random.default_rng(0)
    edge = np.float32(edge)
    crowd = np.float32(rng.normal(size=20_000) * np.exp(3 * rng.normal(size=20_000)))
    scores = np.append(crowd, [edge, np.nextafter(edge, np.float32(-1))])
    counts = jaxauc.confusion(streamed(np.ones(len(scores)), scores, resolution=resolution), edge)
    assert (counts.thresholds, counts.tp) == (edge, int((scores >= edge).sum()))


def test_infinities_rank_beyond_the_largest_floats():
    largest = np.finfo(np.float32).max
    assert jaxauc.compute(streamed([0, 1], [-np.inf, -largest])) == 1
    assert jaxauc.compute(streamed([0, 1], [largest, np.inf])) == 1
