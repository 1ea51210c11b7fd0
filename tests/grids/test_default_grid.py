import hashlib

import jax
import numpy as np
import pytest
from families import families, unresolved
from support import awkward, defined_average_precision, pairwise_auc, streamed

import jaxauc
from jaxauc._src.grids import v1
from jaxauc._src.grids.default import RESOLUTIONS
from jaxauc._src.grids.key import MonotoneKey
from jaxauc._src.numerics.backends import ordinal

FAMILIES = families()
resolutions = pytest.mark.parametrize("resolution", RESOLUTIONS)


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("probabilities", 2e-3),
        ("logits", 2e-3),
        ("click rates", 2e-3),
        ("narrow, 1% outliers", 0.01),
        *((name, 1e-5) for name in ("hard labels", "ratings", "dates", "0.5 ± 1e-06")),
    ],
)
def test_bounds_are_narrow(name, width):
    lower, upper = jaxauc.bounds(streamed(*FAMILIES[name][:2]))
    assert 0 < upper - lower < width


@pytest.mark.parametrize("name", ["hard labels", "ratings", "dates"])
def test_bounds_of_average_precision_close_on_proven_ties(name):
    lower, upper = jaxauc.bounds(streamed(*FAMILIES[name][:2]), curve="PR")
    assert 0 < upper - lower < 1e-5


@pytest.mark.parametrize("resolution", [*RESOLUTIONS, "high-v1"])
@pytest.mark.slow
def test_bounds_hold_on_every_family(resolution):
    rows = {name: x[:2] for name, x in families(rows=20_000).items()} | unresolved(rows=20_000)
    for name, (labels, scores) in rows.items():
        state, result = (
            streamed(labels, scores, resolution=resolution),
            jaxauc.exact(labels, scores),
        )
        for curve, reader in ("ROC", jaxauc.compute), ("PR", jaxauc.average_precision):
            lower, upper = jaxauc.bounds(state, curve=curve)
            assert lower <= reader(result) <= upper, (name, curve)


@pytest.mark.filterwarnings("ignore::jaxauc.CrowdingWarning")
@pytest.mark.parametrize(
    "options",
    [{}, {"resolution": "low"}, {"resolution": "low-v1"}, {"thresholds": [-1, 0, 0.37, 1]}],
)
@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 200), marks=pytest.mark.slow)])
@pytest.mark.slow
def test_bounds_hold_the_exact_and_the_reported_value(options, seeds):
    for seed in seeds:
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
        return sum(
            4 * leaf.size
            for leaf in jax.tree.leaves(jax.eval_shape(lambda: jaxauc.init(**options)))
        )

    assert size() <= 1024 * 1024
    assert size(resolution="low") <= 64 * 1024
    assert size(resolution="medium") <= 256 * 1024
    for labels, resolution in (128, "high"), (129, "medium"), (2048, "medium"), (2049, "low"):
        assert size(num_labels=labels) == labels * size(resolution=resolution)


def ascending_floats():
    """Every 257th float32, and all of those near each power of two."""
    near_edges = (np.arange(256)[:, None] << 23) + np.arange(-5000, 5000)
    bits = np.sort(np.append(np.arange(0, 0x7F800000, 257), near_edges.clip(0, 0x7F800000)))
    positive = bits.astype(np.uint32).view(np.float32)
    return np.concatenate([-positive[::-1], positive])


DIGESTS = {
    "high": "7afa6add0b38d890",
    "medium": "028a2daef495706a",
    "low": "81874ae3f35942cc",
}
V1_DIGESTS = {"high": "90a56238a7418753", "medium": "bbc6bb6ea216cef6", "low": "88a9563e71be6355"}


def digest(values):
    return hashlib.sha256(np.asarray(values).astype("<i8").tobytes()).hexdigest()[:16]


@resolutions
@pytest.mark.slow
def test_keys_are_monotone_and_slots_are_pinned(resolution):
    """A change of digest is a change of the stored format."""
    grid, scores = RESOLUTIONS[resolution], ascending_floats()
    keys = np.asarray(jax.jit(grid.key)(ordinal(scores)))
    assert keys[0] == 0 and (np.diff(keys) >= 0).all()
    slots = np.array(jax.jit(grid.bins)(scores))
    assert (slots[:, len(keys) // 2 - 1] == slots[:, len(keys) // 2]).all()  # -0.0 and 0.0
    assert (slots.max(1) < grid.table_sizes).all()
    assert digest(slots) == DIGESTS[resolution]
    assert (
        digest(jax.jit(v1.RESOLUTIONS[f"{resolution}-v1"].key)(ordinal(scores)))
        == V1_DIGESTS[resolution]
    )


@resolutions
def test_the_lowest_score_of_a_key_is_what_a_search_finds(resolution):
    key = RESOLUTIONS[resolution].key
    firsts = np.arange(key.num_bins, dtype=np.int32)[:, None] << key.low_bits
    offsets = np.int32([0, 1, 255, 256, 4097, 2**key.low_bits - 1])
    np.testing.assert_array_equal(
        key.lowest(firsts + offsets), MonotoneKey.lowest(key, firsts + offsets)
    )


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
