"""The programs that a TPU gets: lowered for one, or run on simulated devices in its place."""

import functools
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import S, Y, as_on, close

import jaxauc
from jaxauc import log_loss
from jaxauc._src.numerics import histogram
from jaxauc._src.numerics.histogram import Entries

BYTES = {"pred": 1, "s8": 1, "s32": 4, "u32": 4, "f32": 4, "f64": 8}


def lowered(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()


@pytest.mark.parametrize("weights", [None, S])
def test_only_a_large_table_gets_a_scatter(weights):
    for start in jaxauc.init(), jaxauc.init(thresholds=S), log_loss.init():
        text = lowered(jaxauc.update, start, Y, S, weights)
        assert not re.search(r"stablehlo.(scatter|gather)|xf64>", text)
    text = lowered(jaxauc.update, jaxauc.init(num_labels=12), np.eye(12), np.eye(12), 0.5)
    assert "stablehlo.scatter" in text and not re.search("dot_general|xf64>", text)


def test_exact_has_no_scatter_without_weights():
    text = lowered(lambda *x: jaxauc.compute(jaxauc.exact(*x, mask=x[1] > 0.2)), Y, S)
    assert "stablehlo.sort" in text and not re.search("stablehlo.(scatter|gather)", text)


def test_logarithms_ask_for_full_accuracy():
    def figures(labels, scores):
        loss = log_loss.update(log_loss.init(from_logits=True), labels, scores)
        result = jaxauc.exact(labels, scores)
        return (
            log_loss.normalized_entropy(loss),
            jaxauc.compute(result, curve="PR"),
            jaxauc.calibration(result, from_logits=True),
        )

    calls = re.findall(r"= (?:log|log1p|exp)\b.*", str(jax.make_jaxpr(figures)(Y, S)))
    assert calls and all("HIGHEST" in call for call in calls), calls


@pytest.mark.parametrize(("rows", "size"), [(1, 4), (1000, 400), (3_000_000, 4), (1000, 2**21)])
@pytest.mark.slow
def test_weights_do_not_drift_without_float64(rows, size):
    rng = np.random.default_rng(0)
    places = rng.integers(4, size=rows, dtype=np.int32)
    kinds = [
        0.1,
        1e-20 * rng.random(rows),
        rng.lognormal(0, 5, rows),
        3e-8 + (places.cumsum() < 99),
    ]
    weights = np.float32(np.choose(places, kinds))
    sums = jax.jit(histogram.histogram, static_argnums=1)(Entries((places,), weights), size)
    np.testing.assert_allclose(sums[0], np.bincount(places, weights, size), rtol=3e-7)


def steps(devices):
    """The mesh, and `update` under sharded jit and under `shard_map`."""
    mesh = jax.make_mesh((devices,), ("x",), (AxisType.Auto,))

    def step(state, rows, axis_name=None):
        return jaxauc.update(state, *rows, axis_name=axis_name)

    named = functools.partial(step, axis_name="x")
    return mesh, (step, jax.shard_map(named, mesh=mesh, in_specs=(P(), P("x")), out_specs=P()))


@pytest.mark.four_devices
@pytest.mark.slow
def test_no_row_is_lost_past_2_to_the_24():
    mesh, calls = steps(4)
    rows = np.ones(20_971_524, bool)
    rows = jax.device_put((rows, rows, None), NamedSharding(mesh, P("x")))
    with as_on("tpu"):
        for call in calls:
            state = jax.jit(call)(jaxauc.init(num_thresholds=3), rows)
            state = jaxauc.update(state, [1], [1])
            assert sum(np.asarray(x, float) for x in jax.tree.leaves(state))[0, 1, 1] == 20_971_525


def traffic(platform, devices):
    """The bytes that each program sums across devices. None gathers, or sums inside a loop."""
    (mesh, calls), sent = steps(devices), []
    jobs = [({"num_labels": 1000}, (256, 1000)), ({"resolution": "low"}, (65_536,))]
    with as_on(platform):
        for options, shape in jobs:
            state = jax.eval_shape(functools.partial(jaxauc.init, **options))
            x = jax.ShapeDtypeStruct(shape, np.float32, sharding=NamedSharding(mesh, P("x")))
            for call, rows in ((call, (x,) * n) for call in calls for n in (2, 3)):
                text = jax.jit(call).lower(state, rows).compile().as_text()
                assert not re.search("all-gather|all-to-all|collective-permute", text)
                assert " all-reduce(" not in text.partition("\nENTRY")[0]
                arrays = re.findall(
                    r"(\w+)\[([\d,]*)\]", "".join(re.findall(r"= (.*) all-reduce\(", text))
                )
                sent.append(
                    sum(BYTES[t] * np.prod(np.int64((n or "1").split(","))) for t, n in arrays)
                )
    return np.array(sent)


def check_traffic(devices):
    on_tpu, on_gpu = (traffic(platform, devices) for platform in ("tpu", "cuda"))
    assert (on_tpu > 0).all() and (on_tpu <= on_gpu).all(), (on_tpu, on_gpu)
    assert on_tpu.max() < 6 * 2**20


@pytest.mark.four_devices
@pytest.mark.slow
def test_no_more_is_sent_than_on_a_gpu():
    check_traffic(4)


@pytest.mark.slow
def test_no_more_is_sent_on_64_devices():
    code = "from numerics import test_tpu; test_tpu.check_traffic(64)"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "64", "JAX_PLATFORMS": "cpu"}
    folder = os.path.dirname(os.path.dirname(__file__))
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=folder, check=True)


@pytest.mark.four_devices
@pytest.mark.parametrize("weights", [None, 0.3])
@pytest.mark.slow
def test_sharded_rows_give_the_sums_of_one_device(weights):
    mesh, calls = steps(4)
    rows = np.tile(Y, 50), np.tile(S, 50), weights and np.full(200, weights, np.float32)
    with as_on("tpu"):
        for call in calls:
            sharded = jax.device_put(rows, NamedSharding(mesh, P("x")))
            state = jax.jit(call)(jaxauc.init(num_thresholds=9), sharded)
            close(jaxauc.compute(state), 0.75)
            close(jaxauc.totals(state), np.array([100, 100, 0]) * (weights or 1), 1e-5)


@pytest.mark.parametrize("platform", ["tpu", "cuda", "rocm", "oneapi"])
def test_only_a_tpu_gets_matrix_products(platform):
    with as_on(platform):
        program = jax.make_jaxpr(jaxauc.update)(jaxauc.init(), Y, S, S)
    assert ("dot_general" in str(program)) == (platform == "tpu")
