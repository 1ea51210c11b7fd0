"""The sections on readers and exact results."""

import functools
import tracemalloc

import jax
import numpy as np
from contenders import exact_peers, installed, ours, rows, stepping, to_torch
from timing import duration, race, row, table, versus

import jaxauc


def readers():
    kinds = {"Smooth": "spread", "Divided bins": "peaked"}
    table("Calls on a default state, jitted", "Call", *kinds, "Smooth, eager")
    states = {k: jaxauc.update(jaxauc.init(), *rows(65_536, kind=kinds[k])) for k in kinds}
    state = states["Smooth"]
    for function, *arguments in [
        *((f,) for f in (jaxauc.compute, jaxauc.average_precision, jaxauc.bounds)),
        *((jaxauc.partial_auc, 0.1), (jaxauc.confidence_interval,), (jaxauc.totals,)),
        *((f,) for f in (jaxauc.roc_curve, jaxauc.pr_curve, jaxauc.operating_point)),
        (jaxauc.calibration,),
        (named(jaxauc.compute, curve="PRGAIN"),),
        (named(jaxauc.roc_curve, max_points=200),),
        (named(jaxauc.operating_point, max_fpr=[0.001, 0.01, 0.1]),),
        *((jaxauc.confusion, 0.5), (jaxauc.merge, state), (jaxauc.decay, 0.9), (jaxauc.reset,)),
    ]:
        jitted = jax.jit(function)
        steps = {kind: functools.partial(jitted, x, *arguments) for kind, x in states.items()}
        times = race(steps | {"eager": functools.partial(function, state, *arguments)})
        row(f"`{function.__name__}`", *map(duration, times.values()))


def named(reader, **options):
    bound = functools.partial(reader, **options)
    bound.__name__ = f"{reader.__name__}({', '.join(f'{k}={v!r}' for k, v in options.items())})"
    return bound


def intervals_and_calibration():
    from scipy import stats
    from sklearn import calibration, metrics

    table("The bootstrap and calibration", "Call", "Rows", "Fastest peer", "jaxauc")
    for size, count in (1000, 1000), (20_000, 1000):
        batch = rows(size)
        options = {
            "paired": True,
            "vectorized": False,
            "method": "percentile",
            "n_resamples": count,
        }
        peer = functools.partial(stats.bootstrap, batch, metrics.roc_auc_score, **options)
        call = functools.partial(
            jaxauc.bootstrap, jaxauc.compute, key=jax.random.key(0), num_samples=count
        )
        for how, each in ("host", call), ("jit", jax.jit(call)):
            name = f"`bootstrap`, {how}, {count} resamples"
            versus(name, size, functools.partial(each, *batch), {"SciPy": peer})
    for size in 1000, 1_000_000:
        batch = rows(size)

        def peer(batch=batch):
            return calibration.calibration_curve(
                *batch, n_bins=10, strategy="uniform"
            ), metrics.brier_score_loss(*batch)

        sources = {
            "`exact`": jaxauc.exact,
            "`update`": functools.partial(jaxauc.update, jaxauc.init()),
        }
        for name, source in sources.items():
            versus(
                f"{name} and `calibration`",
                size,
                lambda s=source, b=batch: jaxauc.calibration(s(*b)),
                {"scikit-learn": peer},
            )


def exact_auc(labels, scores):
    return jaxauc.compute(jaxauc.exact(labels, scores))


def whole_data():
    table("Whole data sets", "Call", "Rows", "Fastest peer", "jaxauc")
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
        versus(f"`window`, {length:,} rows and a result", size, window_step(rows(length), size), {})


def buffer_pass(batches, **options):
    batches, step = jax.device_put(batches), jax.jit(jaxauc.update, donate_argnums=0)

    def run():
        buffer = jaxauc.init(**options)
        for batch in batches:
            buffer = step(buffer, *batch)
        return jaxauc.compute(buffer)

    return run


def torch_passes(batches):
    if not installed("torchmetrics"):
        return {}
    from torchmetrics.classification import BinaryAUROC

    batches = [to_torch(scores, labels) for labels, scores in batches]

    def run():
        metric = BinaryAUROC(validate_args=False).to(batches[0][0].device)
        for batch in batches:
            metric.update(*batch)
        return float(metric.compute())

    return {"torchmetrics": run}


def window_step(batch, size):
    full = jaxauc.update(jaxauc.init(window=size), *rows(size))
    step = stepping(jaxauc.update, full, batch)
    return lambda: jaxauc.compute(step())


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
