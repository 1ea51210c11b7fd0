import jax
import numpy as np
import pytest
from support import S, Y, streamed

import jaxauc
from jaxauc import log_loss

FIGURES = "positives=2, negatives=2, invalid=0"


def test_settings_totals_and_figure():
    assert repr(streamed(Y, S)) == f"State(grid=high, {FIGURES}, auc=0.7500)"
    assert str(jaxauc.exact(Y, S, num_labels=1)) == f"Exact(labels=1, {FIGURES}, auc=0.7500)"
    assert repr(streamed(Y, S, resolution="low-v1")).startswith("State(grid=low-v1, ")
    loss = log_loss.update(log_loss.init(), Y, S)
    assert str(loss) == f"State(log_loss=probabilities, {FIGURES}, log_loss=0.6122)"
    assert str(streamed([1, 2], [0.1, 0.2], [12_345_678, 1], num_thresholds=9)) == (
        "State(grid=even-9, positives=12345678, negatives=0, invalid=1, auc=nan)"
    )


@pytest.mark.parametrize("source", [streamed, jaxauc.exact])
def test_traced_stacked_and_abstract(source):
    concrete, printed = source(Y, S), []

    def make(*rows):
        x = source(*rows)
        printed.extend([repr(x), repr(concrete)])
        return x

    stacked = jax.jit(jax.vmap(make))(np.stack([Y] * 3), np.stack([S] * 3))
    assert printed[0].endswith("traced)") and printed[1] == repr(concrete)
    assert repr(stacked).endswith("stacked=(3,))")
    assert "ShapeDtypeStruct" in repr(jax.eval_shape(source, Y, S))
    assert "leaves=[]" in repr(jax.tree.map(lambda _: None, concrete))


def test_damaged_and_donated():
    state = streamed(Y, S)
    assert "must stay float32" in repr(jax.tree.map(lambda x: x.astype("bfloat16"), state))
    jax.jit(jaxauc.update, donate_argnums=0)(state, Y, S)
    assert "deleted" in repr(state)
