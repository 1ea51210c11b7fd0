import copy
import gzip
import pickle
import subprocess
import sys
import tarfile

import jax
import keras
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx, serialization
from golden import tables
from jax.sharding import NamedSharding, PartitionSpec
from support import DATA, close, pairwise_auc, same

import jaxauc
from jaxauc import log_loss

STORED = DATA / "v1"
KINDS = {
    "high": lambda: jaxauc.init(resolution="high-v1"),
    "low": lambda: jaxauc.init(resolution="low-v1", num_labels=2),
    "even": lambda: jaxauc.init(num_thresholds=200),
    "custom": lambda: jaxauc.init(thresholds=np.arange(1, 1000) / 1000),
    "log_loss": log_loss.init,
}
kinds = pytest.mark.parametrize("kind", KINDS)
EVERY_KIND = KINDS | {
    "medium": lambda: jaxauc.init(resolution="medium-v1"),
    "capacity": lambda: jaxauc.init(capacity=30, num_labels=2),
    "window": lambda: jaxauc.init(window=17),
    "slices": lambda: jaxauc.init(resolution="low-v1", num_slices=2, soft_labels=True),
}
V1_KINDS = list(EVERY_KIND)
V2_KINDS = {
    "v2 high": jaxauc.init,
    "v2 medium": lambda: jaxauc.init(resolution="medium", num_labels=2),
    "v2 low": lambda: jaxauc.init(resolution="low", soft_labels=True),
}
EVERY_KIND |= V2_KINDS
every_kind = pytest.mark.parametrize("kind", EVERY_KIND)

# The rows behind the stored states. Their weights need both limbs.
LABELS = np.array([[0, 1], [1, 0], [0, 0], [1, 1], [1, 0], [0, 1]])
SCORES = np.float32([[0.02, 0.9], [0.31, 0.4], [0.62, 0.5], [0.83, 0.75], [0.62, 0.999], [0.2, 0]])
WEIGHTS = np.array([2.0**30, 2.0**29, 3e8, 1e9, 7e7, 5.0])


def fill(kind, state):
    update = log_loss.update if kind == "log_loss" else jaxauc.update
    ids = {"slices": np.arange(6) % 2} if kind == "slices" else {}
    return update(update(state, LABELS, SCORES, WEIGHTS, **ids), LABELS, SCORES, **ids)


def through_flax(state, target, _):
    return serialization.from_bytes(target, serialization.to_bytes(state))


def through_orbax(state, target, folder):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "state", {"auc": state})
        checkpointer.wait_until_finished()
        return checkpointer.restore(folder / "state", {"auc": target})["auc"]


def through_pickle(state, *_):
    return pickle.loads(pickle.dumps(copy.deepcopy(state)))


@every_kind
@pytest.mark.parametrize(
    "round_trip",
    [through_flax, pytest.param(through_orbax, marks=pytest.mark.slow), through_pickle],
)
def test_round_trip(kind, round_trip, tmp_path):
    state = fill(kind, EVERY_KIND[kind]())
    restored = round_trip(state, EVERY_KIND[kind](), tmp_path)
    same(restored, state)
    same(fill(kind, restored), fill(kind, state))


@pytest.mark.parametrize("round_trip", [through_flax, through_orbax])
@pytest.mark.parametrize(
    ("saved", "target"),
    [
        ({"thresholds": [0.1, 0.5]}, {"thresholds": [0.1, 0.6]}),
        ({"num_thresholds": 3}, {"thresholds": [0.5]}),
        ({"num_labels": 2}, {"num_classes": 2}),
        ({"capacity": 4}, {"window": 4}),
    ],
)
def test_restoring_into_other_settings_fails(round_trip, saved, target, tmp_path):
    with pytest.raises(ValueError, match=r"v[12],(grid|window)="):
        round_trip(jaxauc.init(**saved), jaxauc.init(**target), tmp_path)


@pytest.mark.four_devices
def test_orbax_restores_onto_other_devices(tmp_path):
    state = fill("high", jaxauc.init())
    replicated = NamedSharding(jax.make_mesh((4,), ("data",)), PartitionSpec())
    restored = through_orbax(state, jax.device_put(jaxauc.init(), replicated), tmp_path)
    same(restored, state)
    assert all(leaf.sharding == replicated for leaf in jax.tree.leaves(restored))


@pytest.mark.parametrize(
    ("name", "message"), [("v3,grid=high", "later release"), ("v1,grid=custom-ab", "as the target")]
)
def test_names_that_cannot_be_read(name, message):
    with pytest.raises(ValueError, match=message):
        jaxauc.compute(jaxauc.State({name: tuple(jax.tree.leaves(jaxauc.init()))}))


@kinds
@pytest.mark.parametrize("form", ["msgpack", "pickle"])
def test_stored_states_still_open(kind, form):
    """These files are what format v1 wrote. Never write them again: add a migration instead."""
    content = gzip.decompress((STORED / f"{kind}.{form}.gz").read_bytes())
    if form == "pickle":
        state = pickle.loads(content)
    else:
        state = serialization.from_bytes(KINDS[kind](), content)
    assert_holds_the_stored_rows(kind, state)


@pytest.mark.parametrize("kind", [kind for kind in V1_KINDS if kind not in KINDS])
def test_states_that_later_releases_added_still_open(kind):
    content = gzip.decompress((STORED / f"{kind}.msgpack.gz").read_bytes())
    state = serialization.from_bytes(EVERY_KIND[kind](), content)
    fresh = fill(kind, EVERY_KIND[kind]())
    for part in jaxauc.totals, jaxauc.compute:
        np.testing.assert_allclose(part(state), part(fresh), rtol=1e-6)
    same(*map(tables if isinstance(state, jaxauc.State) else jaxauc.rows, (state, fresh)))


@pytest.mark.parametrize("kind", V2_KINDS)
def test_stored_states_of_format_v2_still_open(kind):
    """Never write these files again: add a migration instead."""
    content = gzip.decompress((STORED.parent / "v2" / f"{kind[3:]}.msgpack.gz").read_bytes())
    state = serialization.from_bytes(V2_KINDS[kind](), content)
    same(tables(state), tables(fill(kind, V2_KINDS[kind]())))


def assert_holds_the_stored_rows(kind, state):
    weights = np.repeat(WEIGHTS + 1, 2)
    if kind == "log_loss":
        losses = -np.log(np.where(LABELS, SCORES, 1 - np.float64(SCORES)).clip(2**-23))
        close(log_loss.compute(state), np.average(losses.ravel(), weights=weights))
        return
    expected = pairwise_auc(LABELS.ravel(), SCORES.ravel(), weights)
    close(jaxauc.compute(state, average="micro"), expected)
    np.testing.assert_allclose(np.sum(jaxauc.totals(state)), weights.sum(), rtol=2e-7)
    # New rows must land in the very slots that the old ones did.
    same(tables(state), tables(fill(kind, KINDS[kind]())))


@pytest.fixture
def released(tmp_path):
    """A folder of Orbax checkpoints that the first release wrote."""
    with tarfile.open(STORED / "orbax.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_released_orbax_checkpoints_open_with_and_without_a_target(released):
    targets = {kind: start() for kind, start in KINDS.items()}
    with ocp.StandardCheckpointer() as checkpointer:
        states = checkpointer.restore(released / "states", targets)
        bare = checkpointer.restore(released / "states")
        nested = checkpointer.restore(released / "nnx")
    for kind, state in states.items():
        assert_holds_the_stored_rows(kind, state)
        same(jaxauc.from_checkpoint(bare[kind]), state)
    same(jaxauc.from_checkpoint(nested), states["high"])
    with pytest.raises(ValueError, match=r"holds 5\. Pass one of .*tree\['low'\]\['counts'\]"):
        jaxauc.from_checkpoint(bare)


def test_a_released_nnx_checkpoint_opens(released, standard_promotion):
    metrics = nnx.MultiMetric(auc=jaxauc.nnx.AUC())
    with ocp.StandardCheckpointer() as checkpointer:
        metrics.auc.load(jaxauc.from_checkpoint(checkpointer.restore(released / "nnx")["auc"]))
    assert_holds_the_stored_rows("high", metrics.auc.state)


def test_a_released_state_of_100_labels_opens_at_its_own_resolution():
    content = gzip.decompress((STORED / "100_labels.msgpack.gz").read_bytes())
    state = serialization.from_bytes(jaxauc.init(num_labels=100, resolution="low-v1"), content)
    same(jaxauc.from_checkpoint(serialization.msgpack_restore(content)), state)
    same(state, jaxauc.update(jaxauc.reset(state), np.tile(LABELS, 50), np.tile(SCORES, 50)))
    with pytest.raises(ValueError, match="grid=high,labels=100"):
        serialization.from_bytes(jaxauc.init(num_labels=100), content)


@pytest.mark.slow
def test_a_released_keras_model_loads(standard_promotion):
    assert jaxauc.keras.AUC
    model = keras.saving.load_model(STORED / "100_labels.keras")
    with pytest.warns(UserWarning, match="read_every"):
        values = model.evaluate(
            np.tile(SCORES, 50), np.tile(np.int32(LABELS), 50), verbose=0, return_dict=True
        )
    close(values["auc"], np.mean([pairwise_auc(LABELS[:, i], SCORES[:, i]) for i in range(2)]))


@every_kind
def test_from_checkpoint_opens_what_flax_restores(kind):
    state = fill(kind, EVERY_KIND[kind]())
    tree = serialization.msgpack_restore(serialization.to_bytes({"step": 3, "auc": state}))
    same(jaxauc.from_checkpoint(tree), state)
    same(jaxauc.from_checkpoint(state), state)


@pytest.mark.parametrize(
    ("message", "tree"),
    [
        ("holds 0", {"params": np.zeros(3)}),
        ("a bytes that holds 0", b"saved"),
        ("later release", {"counts": {"v3,grid=high": [np.zeros(3, np.float32)] * 2}}),
        ("sliced", {"counts": {"v1,grid=low": [np.zeros(3, np.float32)] * 2}}),
        ("two arrays", {"counts": {"v1,grid=low": [np.zeros(3, np.float32)]}}),
    ],
)
def test_checkpoints_that_cannot_be_opened(message, tree):
    with pytest.raises(ValueError, match=message):
        jaxauc.from_checkpoint(tree)


@pytest.mark.slow
def test_custom_thresholds_survive_a_cold_and_a_warm_jit_cache():
    """A plain name goes through jit first, and the pickle is then read by a new process."""
    state = jaxauc.update(jaxauc.init(thresholds=[0.25, 0.7]), LABELS, SCORES)
    plain = jaxauc.State({str(name): limbs for name, limbs in state.counts.items()})
    identity = jax.jit(lambda x: x)
    same(identity(plain), state)
    code = (
        "import pickle, sys, jaxauc\n"
        "state = jaxauc.update(pickle.load(sys.stdin.buffer), [1], [0.8])\n"
        "assert jaxauc.confusion(state, 0.7).tp == 4"
    )
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(identity(state)), check=True)
