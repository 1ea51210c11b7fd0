"""Batch, windowed, running and cumulative AUC, for a model that suddenly gets worse."""

import jax
import numpy as np

import jaxauc

STEPS, BREAKS_AT, BATCH = 200, 150, 512
FACTOR = 0.9  # Remembers about 1 / (1 - 0.9) = 10 steps.
WINDOW = 5000


@jax.jit
def step(window, running, cumulative, labels, scores):
    batch = jaxauc.update(jaxauc.init(), labels, scores)
    running, cumulative = jaxauc.decay(running, FACTOR) + batch, cumulative + batch
    return jaxauc.update(window, labels, scores), running, cumulative, batch


def main():
    rng = np.random.default_rng(0)
    labels = rng.random((STEPS, BATCH)) < 0.3
    skill = np.where(np.arange(STEPS) < BREAKS_AT, 2.0, 0.3)
    scores = np.float32(rng.normal(size=labels.shape) + skill[:, None] * labels)

    window, running, cumulative = jaxauc.init(window=WINDOW), jaxauc.init(), jaxauc.init()
    print("step   batch  window  running  cumulative")
    for i in range(STEPS):
        window, running, cumulative, batch = step(window, running, cumulative, labels[i], scores[i])
        if (i + 1) % (10 if i >= BREAKS_AT - 1 else 50) == 0:
            aucs = [jaxauc.compute(x) for x in (batch, window, running, cumulative)]
            print("{:4} {:7.3f} {:7.3f} {:8.3f} {:11.3f}".format(i + 1, *aucs))

    # Decay is the same as giving older batches less weight.
    weights = FACTOR ** np.arange(STEPS)[::-1]
    assert abs(aucs[2] - jaxauc.compute(jaxauc.exact(labels, scores, weights))) < 5e-5
    latest = jaxauc.roc_auc_score(labels.ravel()[-WINDOW:], scores.ravel()[-WINDOW:])
    assert abs(aucs[1] - latest) < 1e-6
    assert aucs[2] < 0.62 and aucs[3] > 0.82


if __name__ == "__main__":
    main()
