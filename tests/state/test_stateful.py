"""Random histories of a state, against a list of weighted rows."""

import pickle

import jax
import numpy as np
import pytest
from flax import serialization
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from support import close, defined_average_precision, pairwise_auc

import jaxauc

# Far enough apart that the grid tells them all apart, so the state must be exact.
SCORES = np.float32([-np.inf, -3, 0, 1e-4, 0.31, 0.5, 0.97, 40])
ROWS = 4


def column(values):
    return st.lists(st.sampled_from(values), min_size=ROWS, max_size=ROWS).map(np.array)


batches = st.tuples(
    column([0, 1] * 20 + [-1]),
    column(range(len(SCORES))),
    st.none() | column([0.0, 0.25, 1.0, 3.0, 2.0**21, 2.0**25]),
    st.none() | column([True, False]),
)
read = jax.jit(lambda x: (jaxauc.totals(x), jaxauc.compute(x), jaxauc.average_precision(x)))


class Stream(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.state = jaxauc.init(resolution="low")
        self.mass, self.invalid = np.zeros((2, len(SCORES))), 0.0

    def added(self, state, batch):
        labels, which, weights, mask = batch
        amounts = (
            np.ones(ROWS) * (1 if weights is None else weights) * (1 if mask is None else mask)
        )
        np.add.at(self.mass, (labels.clip(0), which), amounts * (labels >= 0))
        self.invalid += np.count_nonzero(amounts[labels < 0])
        return jaxauc.update(state, labels, SCORES[which], weights, mask=mask)

    @rule(batch=batches)
    def update(self, batch):
        self.state = self.added(self.state, batch)

    @rule(batch=batches)
    def merge(self, batch):
        self.state = sum([self.added(jaxauc.reset(self.state), batch), self.state])

    @rule(batch=batches)
    def bare_sum(self, batch):
        other = self.added(jaxauc.reset(self.state), batch)
        self.state = jax.tree.map(lambda a, b: a + b, self.state, other)

    @rule(factor=st.sampled_from([0, 0.125, 0.9, 1]))
    def decay(self, factor):
        self.state, self.mass = jaxauc.decay(self.state, factor), self.mass * factor
        self.invalid *= factor * (self.invalid * factor >= 2**-10)

    @rule(through_pickle=st.booleans())
    def restore(self, through_pickle):
        if through_pickle:
            self.state = pickle.loads(pickle.dumps(self.state))
        else:
            saved = serialization.to_bytes(self.state)
            self.state = jaxauc.from_checkpoint(serialization.msgpack_restore(saved))

    @invariant()
    def reads_as_the_rows_do(self):
        totals, auc, precision = read(self.state)
        np.testing.assert_allclose(totals, [*self.mass.sum(1)[::-1], self.invalid], rtol=2e-6)
        if self.invalid or not self.mass.any(1).all():
            assert np.isnan(auc)
            return
        rows = np.repeat([0, 1], len(SCORES)), np.tile(SCORES, 2), self.mass.ravel()
        close([auc, precision], [pairwise_auc(*rows), defined_average_precision(*rows)], 2e-6)


pytestmark = pytest.mark.slow
TestStream = Stream.TestCase
TestStream.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=25, stateful_step_count=20
)
