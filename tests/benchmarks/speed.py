"""Times jaxauc beside its peers on JAX's default device, and prints Markdown tables.

    python tests/benchmarks/speed.py [section ...]

A figure in brackets is the peer's time divided by ours, so under 1× is a loss.
"""

import functools
import importlib
import os
import platform
import subprocess
import sys
import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
from contenders import (
    exact_peers,
    installed,
    keras_metric,
    keras_peer,
    other_streaming_peers,
    ours,
    rows,
    stepping,
    to_torch,
)
from timing import against, duration, race, row, table

import jaxauc

SIZES = (256, 8192, 65_536, 1_000_000)


def race_grids(name, batch, interface="donated", keras_options=None, **options):
    steps = {
        "even": ours(batch, interface, num_thresholds=200, **options),
        "default": ours(batch, interface, **options),
    }
    times = race(steps | keras_peer(batch, interface, **keras_options or {}))
    times = {name: time / (16 if interface == "scan" else 1) for name, time in times.items()}
    keras = duration(times["Keras"]) if "Keras" in times else "-"
    row(name, f"{len(batch[0]):,}", keras, *(against(times, grid, "Keras") for grid in steps))


def update():
    table("`update`", "Interface", "Rows", "Keras", "200 thresholds", "Default grid")
    for interface in "donated", "undonated", "scan", "eager":
        for size in SIZES:
            race_grids(interface, rows(size), interface)


def jobs():
    table("Other jobs, donated", "Job", "Rows", "Keras", "200 thresholds", "Default grid")
    for size in 256, 8192, 1_000_000:
        uniform = np.random.default_rng(1).random(size, np.float32)
        race_grids("weights", (*rows(size), uniform))
        race_grids("mask", (*rows(size), uniform < 0.9))
    for kind in "peaked", "sorted":
        race_grids(kind, rows(1_000_000, kind=kind))
    for size in 256, 8192, 65_536:
        options = {"multi_label": True, "num_labels": 14}
        race_grids("14 labels", rows(size, 14), keras_options=options, num_labels=14)
    for size in 256, 4096:
        rng = np.random.default_rng(0)
        scores = np.asarray(jax.nn.softmax(rng.normal(size=(size, 1000))))
        batch = rng.integers(1000, size=size, dtype=np.int32), scores
        options = {"multi_label": True, "num_labels": 1000, "classes": 1000}
        race_grids("1,000 classes", batch, keras_options=options, num_classes=1000)


def sharded():
    if jax.device_count() == 1:
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
        subprocess.run([sys.executable, __file__, "sharded"], env=environment, check=True)
        return
    title = f"Sharded `jit` on {jax.device_count()} {jax.default_backend().upper()} devices"
    table(title, "Interface", "Rows", "Keras", "200 thresholds", "Default grid")
    for size in 8192, 2**20:
        race_grids("sharded", rows(size), "sharded")


def peers():
    table("Other streaming peers", "Peer", "Rows", "Its time", "200 thresholds", "Default grid")
    for size in 256, 8192, 1_000_000:
        batch = rows(size)
        steps = {"even": ours(batch, num_thresholds=200), "default": ours(batch)}
        others = other_streaming_peers(batch)
        times = race(steps | others)
        for peer in others:
            row(peer, f"{size:,}", duration(times[peer]), *(against(times, g, peer) for g in steps))


def adapters():
    table("Adapters, jitted, on the default grid", "Call", "Rows", "Time, against Keras's update")
    for size in 256, 65_536:
        batch, steps = jax.device_put(rows(size)), {}
        if installed("keras"):
            steps["`keras.AUC`"] = keras_metric(jaxauc.keras.AUC(), batch)
        if installed("clu"):
            metric = jaxauc.clu.auc()

            def merge(state, labels, scores, metric=metric):
                return state.merge(metric.from_model_output(labels=labels, logits=scores))

            steps["`clu.auc`"] = stepping(merge, metric.empty(), batch)
        try:
            steps["`nnx.AUC`"] = nnx_step(batch)
        except ImportError as error:
            print(f"NNX is left out: {error}", file=sys.stderr)
        times = race(steps | keras_peer(batch))
        for name in steps:
            row(name, f"{size:,}", against(times, name, "Keras"))


def nnx_step(batch):
    from flax import nnx

    metric = jaxauc.nnx.AUC()
    call = nnx.jit(lambda metric, labels, scores: metric.update(labels=labels, logits=scores))

    def step():
        call(metric, *batch)
        return metric.state

    return step


def readers():
    table(
        "Calls on a default state", "Call", "Eager", "Jitted", "Jitted, in updates of 65,536 rows"
    )
    batch = jax.device_put(rows(65_536))
    state = jaxauc.update(jaxauc.init(), *batch)
    for function, *arguments in [
        *((f,) for f in (jaxauc.compute, jaxauc.average_precision, jaxauc.bounds)),
        *((jaxauc.partial_auc, 0.1), (jaxauc.confidence_interval,), (jaxauc.totals,)),
        *((f,) for f in (jaxauc.roc_curve, jaxauc.pr_curve, jaxauc.operating_point)),
        *((jaxauc.confusion, 0.5), (jaxauc.merge, state), (jaxauc.decay, 0.9), (jaxauc.reset,)),
    ]:
        calls = {"eager": function, "jit": jax.jit(function)}
        steps = {how: functools.partial(call, state, *arguments) for how, call in calls.items()}
        times = race(steps | {"update": ours(batch)})
        share = f"{times['jit'] / times['update']:.1f}"
        row(f"`{function.__name__}`", duration(times["eager"]), duration(times["jit"]), share)


def exact_auc(labels, scores):
    return jaxauc.compute(jaxauc.exact(labels, scores))


def versus(name, size, step, others):
    times = race({"ours": step} | others)
    best = min(others, key=times.get, default=None)
    peer = f"{best}, {duration(times[best])}" if best else "-"
    row(name, f"{size:,}", peer, against(times, "ours", best))


def whole_data():
    table("Whole data sets, and log loss", "Call", "Rows", "Fastest peer", "jaxauc")
    for size in 1000, 1_000_000, 10_000_000:
        labels, scores = rows(size)
        logits = np.log(np.float64(scores)) - np.log1p(-np.float64(scores)) + np.arange(size) / 1e15
        for name, values in ("float32", scores), ("float64 logits", logits):
            others = exact_peers(labels, values)
            if len(others) > 1:
                others.pop("scikit-learn", None)
            step = functools.partial(exact_auc, labels == 1, values)
            versus(f"`exact`, host, {name}", size, step, others)

    size = 1_000_000
    labels, scores = rows(size)
    groups = np.random.default_rng(1).integers(50_000, size=size)
    on_device = jax.device_put((labels, scores, groups))
    others = {k: v for k, v in exact_peers(labels, scores).items() if k == "scikit-learn"}
    versus("`exact`, jit", size, functools.partial(jax.jit(exact_auc), *on_device[:2]), others)
    for how, jit, arrays in (
        ("host", lambda f: f, (labels, scores, groups)),
        ("jit", jax.jit, on_device),
    ):
        step = functools.partial(jit(jaxauc.grouped_auc), *arrays)
        versus(f"`grouped_auc`, {how}", size, step, retrieval_peer(labels, scores, groups))
        step = functools.partial(jit(jaxauc.compare), *arrays[:2], arrays[1][::-1])
        versus(f"`compare`, {how}", size, step, {})
    for size in 8192, 1_000_000:
        others = {}
        if installed("keras"):
            import keras

            others["Keras"] = keras_metric(keras.metrics.BinaryCrossentropy(), rows(size))
        step = stepping(jaxauc.log_loss.update, jaxauc.log_loss.init(), rows(size))
        versus("`log_loss.update`", size, step, others)


def retrieval_peer(labels, scores, groups):
    if not installed("torchmetrics"):
        return {}
    from torchmetrics.retrieval import RetrievalAUROC

    def step():
        metric = RetrievalAUROC(empty_target_action="skip")
        metric.update(*to_torch(scores, labels, groups))
        return float(metric.compute())

    return {"torchmetrics": step}


def exact_streams():
    table(
        "Exact streams: a pass of updates, and one result", "Call", "Rows", "Fastest peer", "jaxauc"
    )
    for size, length in (10_000, 500), (130_000, 1000), (1_000_000, 4000), (10_000_000, 50_000):
        batches = list(zip(*(x.reshape(-1, length) for x in rows(size)), strict=True))
        name = f"`capacity`, batches of {length:,}"
        versus(name, size, buffer_pass(batches, capacity=size), torch_passes(batches))
    for size, length in (1000, 100), (20_000, 512), (1_000_000, 8192):
        name, batch = f"`window`, {length:,} rows and a result", rows(length)
        versus(name, size, window_step(batch, size), torch_window(batch, size))


def buffer_pass(batches, **options):
    batches, step = jax.device_put(batches), jax.jit(jaxauc.update, donate_argnums=0)

    def run():
        buffer = jaxauc.init(**options)
        for batch in batches:
            buffer = step(buffer, *batch)
        return jaxauc.compute(buffer)

    return run


def torch_passes(batches):
    classes = {}
    for package, module in ("torchmetrics", "classification"), ("torcheval", "metrics"):
        if installed(package):
            classes[package] = importlib.import_module(f"{package}.{module}").BinaryAUROC
    batches = [to_torch(scores, labels) for labels, scores in batches] if classes else []

    def run(package):
        unchecked = {"validate_args": False} if package == "torchmetrics" else {}
        metric = classes[package](**unchecked).to(batches[0][0].device)
        for batch in batches:
            metric.update(*batch)
        return float(metric.compute())

    return {package: functools.partial(run, package) for package in classes}


def window_step(batch, size):
    full = jaxauc.update(jaxauc.init(window=size), *rows(size))
    step = stepping(jaxauc.update, full, batch)
    return lambda: jaxauc.compute(step())


def torch_window(batch, size):
    if not installed("torcheval"):
        return {}
    from torcheval.metrics import WindowedBinaryAUROC

    batch = to_torch(*batch[::-1])
    metric = WindowedBinaryAUROC(max_num_samples=size, device=batch[0].device)
    metric.update(*to_torch(*rows(size)[::-1]))
    return {"torcheval": lambda: float(metric.update(*batch).compute())}


def two_arrays():
    from sklearn import metrics

    table("Two arrays", "Call", "Rows", "Fastest peer", "jaxauc")
    for size in 1000, 30_000, 1_000_000:
        labels, scores = rows(size)
        weights = {"sample_weight": np.random.default_rng(1).random(size)}
        for name, note, values, options in [
            ("roc_auc_score", "", scores, {}),
            ("roc_auc_score", ", float64", np.float64(scores) + np.arange(size) / 1e15, {}),
            ("roc_auc_score", ", weights", scores, weights),
            ("average_precision_score", "", scores, {}),
        ]:
            step, peer = (
                functools.partial(getattr(module, name), labels, values, **options)
                for module in (jaxauc, metrics)
            )
            versus(f"`{name}`{note}", size, step, {"scikit-learn": peer})


def growth():
    table("Growth", "Call", "Time, 1M rows", "10M rows", "Scratch memory, 1M rows", "10M rows")
    batches = {size: rows(size) for size in (1_000_000, 10_000_000)}

    def compiled_bytes(function, *arguments):
        return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes

    def host_bytes(batch):
        tracemalloc.start()
        exact_auc(*batch)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    for name, step, memory in [
        ("`update`", ours, lambda b: compiled_bytes(jaxauc.update, jaxauc.init(), *b)),
        ("`exact`, host", lambda b: functools.partial(exact_auc, *b), host_bytes),
        (
            "`exact`, jit",
            lambda b: functools.partial(jax.jit(exact_auc), *jax.device_put(b)),
            lambda b: compiled_bytes(exact_auc, *b),
        ),
    ]:
        times = race({size: step(batch) for size, batch in batches.items()})
        sizes = (f"{memory(batch) / 1e6:.0f} MB" for batch in batches.values())
        row(name, *map(duration, times.values()), *sizes)


def overheads():
    table("Overheads", "What", "Figure")
    batch = jax.device_put(rows(8192))
    jax.clear_caches()
    start = time.perf_counter()
    jaxauc.compute(jaxauc.update(jaxauc.init(), *batch)).block_until_ready()
    row(
        "The first `init`, `update` and `compute`, compiling", duration(time.perf_counter() - start)
    )
    batches = [rows(size) for size in range(1000, 1200)]
    start = time.perf_counter()
    jax.block_until_ready([exact_auc(*batch) for batch in batches])
    row(
        "`exact` and `compute` on each of 200 new lengths",
        duration((time.perf_counter() - start) / 200),
    )
    if installed("optax"):
        times = race(
            {name: mlp_step(with_auc=name == "with") for name in ("with", "without")}
            | {"alone": ours(batch)}
        )
        row("An Adam step of an MLP, 2.1M parameters, batch 8,192", duration(times["without"]))
        row("The same with `update`", f"{times['with'] / times['without'] - 1:+.1%}")
        row(
            "That `update` alone, as a share of the step",
            f"{times['alone'] / times['without']:.3%}",
        )


def mlp_step(*, with_auc):
    import optax

    rng, optimizer = np.random.default_rng(0), optax.adam(1e-4)
    shapes = (512, 1024), (1024, 1024), (1024, 512), (512, 1)
    params = [jnp.asarray(rng.normal(size=shape) / shape[0] ** 0.5) for shape in shapes]

    def loss(params, features, labels):
        for matrix in params[:-1]:
            features = jax.nn.relu(features @ matrix)
        logits = (features @ params[-1])[:, 0]
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean(), logits

    def step(carry, features, labels):
        params, moments, auc = carry
        grads, logits = jax.grad(loss, has_aux=True)(params, features, labels)
        updates, moments = optimizer.update(grads, moments)
        auc = jaxauc.update(auc, labels, logits) if with_auc else auc
        return optax.apply_updates(params, updates), moments, auc

    carry = params, optimizer.init(params), jaxauc.init()
    return stepping(step, carry, (np.float32(rng.normal(size=(8192, 512))), rows(8192)[0]))


SECTIONS = (
    update,
    jobs,
    sharded,
    peers,
    adapters,
    readers,
    whole_data,
    exact_streams,
    two_arrays,
    growth,
    overheads,
)

if __name__ == "__main__":
    if not sys.argv[1:]:
        device = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
        print(f"{device}, Python {platform.python_version()}, JAX {jax.__version__}")
    by_name = {section.__name__: section for section in SECTIONS}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
