import json

import jax
import numpy as np
import pytest
from support import DATA, S, Y, close, nan_because, same, streamed

import jaxauc
from jaxauc._src.grids.fixed import EvenGrid

CASES = json.loads((DATA / "tf_reference.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reproduces_tensorflow(case):
    state = jaxauc.init(num_thresholds=case["num_thresholds"], thresholds=case["thresholds"])
    for batch in case["batches"]:
        state = jaxauc.update(state, batch["labels"], batch["scores"], batch["weights"])
    expected = {curve: case["tf"][curve] for curve in ("ROC", "PR")}
    if case["name"] == "tiny_weights_epsilon_matters":
        keras = case["keras"]
        expected = {"ROC": keras["ROC"], "PR": {"interpolation": keras["PR"]["interpolation"]}}
    for curve, areas in expected.items():
        for method, area in areas.items():
            close(jaxauc.compute(state, curve=curve.lower(), summation_method=method), area, 2e-6)
    for name, counts in (case["tf"]["confusion"] or {}).items():
        np.testing.assert_allclose(getattr(jaxauc.confusion(state), name)[::-1], counts, rtol=1e-6)


@pytest.mark.parametrize("count", [2, 3, 5, 10, 129, 200, 1000, 9973, 2**18 + 1, 2**18 + 2])
def test_scores_on_and_beside_every_even_threshold(count):
    thresholds = np.float32([(i + 1) / (count - 1) for i in range(count - 2)])
    beside = [np.nextafter(thresholds, np.float32(side)) for side in (0, 1)]
    scores = np.concatenate([thresholds, *beside, np.float32([-0.0, 0, 1e-40, 1e-9, 1])])
    (bins,) = jax.jit(EvenGrid(count).bins)(scores)
    np.testing.assert_array_equal(bins, np.searchsorted(thresholds, scores, "left"))


@pytest.mark.parametrize("score", [-0.01, 1.01, np.inf, -np.inf])
def test_even_grid_takes_only_probabilities(score):
    state = streamed(Y, [0.1, 0.3, 0.6, score], num_thresholds=200)
    nan_because(r"1 rows have a score outside \[0, 1\]", jaxauc.compute, state)


def test_custom_thresholds_take_any_order_and_any_score():
    scores = [-np.inf, -3.0, 0.0, 40.0]
    state = streamed(Y, scores, thresholds=[0, -5, 0.0, -0.0])
    same(state, streamed(Y, scores, thresholds=np.float32([-5, 0])))
    assert jaxauc.compute(state) == 0.875  # -3 and 0 share a bin.


def test_a_given_threshold_finds_the_grids_own():
    counts = jaxauc.confusion(streamed(Y, S, thresholds=[0.3, 0.6]), [0.3, 0.55, 0.6, 9])
    above = np.nextafter(np.float32([0.3, 0.6, 0.6, 0.6]), np.float32(1))
    close(counts.thresholds, above, 0)
    close(counts.fp, [1, 0, 0, 0], 0)


@pytest.mark.parametrize(
    "options", [{"num_thresholds": 10_000}, {"thresholds": np.linspace(-3, 3, 10_000)}]
)
def test_memory_grows_as_rows_plus_thresholds(options):
    rows = np.zeros(2**20, np.float32)
    program = jax.jit(jaxauc.update).lower(jaxauc.init(**options), rows, rows).compile()
    assert program.memory_analysis().temp_size_in_bytes < 100 * len(rows)


@pytest.mark.parametrize(
    "options", [{"num_thresholds": 10**6}, {"thresholds": np.linspace(0, 1, 10**6)}]
)
def test_a_million_thresholds(options):
    state = streamed(Y, [0.1, 0.100002, 0.100004, 0.100006], **options)
    assert jaxauc.compute(state) == 0.75
    assert jaxauc.confusion(state, 0.100005).tp == 1
