import hashlib

import jax
import numpy as np
import pytest
from families import families
from support import awkward, defined_average_precision, pairwise_auc, streamed

import jaxauc
from jaxauc._src.grids.default import RESOLUTIONS

FAMILIES = families()
resolutions = pytest.mark.parametrize("resolution", RESOLUTIONS)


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


@pytest.mark.filterwarnings("ignore::jaxauc.CrowdingWarning")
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


@pytest.mark.filterwarnings("ignore::jaxauc.CrowdingWarning")
def test_bounds_hold_an_estimate_that_the_counts_do_not_allow():
    scores = 0.375 + 2.0**-18 * np.array([200, 5, 190, 15_204])
    counts = [150_000, 1, 150_000, 1]
    state = streamed(np.repeat([1, 1, 0, 0], counts), scores.repeat(counts))
    lower, upper = jaxauc.bounds(state)
    assert lower <= jaxauc.compute(state) <= upper
    assert lower <= pairwise_auc([1, 1, 0, 0], scores, counts) <= upper


def test_size():
    def size(**options):
        return sum(leaf.nbytes for leaf in jax.tree.leaves(jaxauc.init(**options)))

    assert size() <= 512 * 1024
    assert size(resolution="low") <= 32 * 1024
    assert size(resolution="medium") <= 128 * 1024
    for labels, resolution in (128, "high"), (129, "medium"), (1024, "medium"), (1025, "low"):
        assert size(num_labels=labels) == labels * size(resolution=resolution)


def ascending_floats():
    """Every 257th float32, and all of those near each power of two."""
    near_edges = (np.arange(256)[:, None] << 23) + np.arange(-5000, 5000)
    bits = np.sort(np.append(np.arange(0, 0x7F800000, 257), near_edges.clip(0, 0x7F800000)))
    positive = bits.astype(np.uint32).view(np.float32)
    return np.concatenate([-positive[::-1], positive])


@pytest.mark.parametrize(
    ("resolution", "digest"),
    [("high", "90a56238a7418753"), ("medium", "bbc6bb6ea216cef6"), ("low", "88a9563e71be6355")],
)
def test_key_is_monotone_and_pinned(resolution, digest):
    """A change of digest is a change of the stored format."""
    grid, scores = RESOLUTIONS[resolution], ascending_floats()
    keys = np.asarray(jax.jit(grid.key)(scores)).astype("<i8")
    assert (np.diff(keys) >= 0).all()
    assert keys[len(keys) // 2 - 1] == keys[len(keys) // 2]  # -0.0 and 0.0
    assert keys[0] == 0 and keys[-1] // grid.num_parts < grid.table_sizes[0]
    coarse, fine = jax.jit(grid.bins)(scores)
    np.testing.assert_array_equal(coarse, keys // grid.num_parts)
    np.testing.assert_array_equal(fine, keys % grid.table_sizes[1])
    assert hashlib.sha256(keys.tobytes()).hexdigest()[:16] == digest


@resolutions
@pytest.mark.parametrize("edge", [0, 0.5, 1, np.inf])
def test_edges_are_exact_even_in_a_crowded_grid(resolution, edge):
    rng = np.random.default_rng(0)
    edge = np.float32(edge)
    crowd = np.float32(rng.normal(size=20_000) * np.exp(3 * rng.normal(size=20_000)))
    scores = np.append(crowd, [edge, np.nextafter(edge, np.float32(-1))])
    state = streamed(np.ones(len(scores)), scores, resolution=resolution)
    counts = jaxauc.confusion(state, edge, certain=True)
    assert (counts.thresholds, counts.tp) == (edge, int((scores >= edge).sum()))


def test_infinities_rank_beyond_the_largest_floats():
    largest = np.finfo(np.float32).max
    assert jaxauc.compute(streamed([0, 1], [-np.inf, -largest])) == 1
    assert jaxauc.compute(streamed([0, 1], [largest, np.inf])) == 1
