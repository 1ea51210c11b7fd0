"""Worker processes each score a file and return a state. The sum is the state of all the rows."""

import multiprocessing
import pathlib
import tempfile

import numpy as np

import jaxauc


def score(path):
    with np.load(path) as rows:
        return jaxauc.update(jaxauc.init(), rows["labels"], rows["scores"])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    labels = rng.random((4, 10_000)) < 0.1
    scores = labels + rng.normal(size=labels.shape)
    with tempfile.TemporaryDirectory() as folder:
        paths = [pathlib.Path(folder, f"part{i}.npz") for i in range(4)]
        for path, y, s in zip(paths, labels, scores, strict=True):
            np.savez(path, labels=y, scores=s)
        # JAX runs threads, so a forked process could deadlock.
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            state = sum(pool.map(score, paths))
    print(state)
    assert abs(jaxauc.compute(state) - jaxauc.compute(jaxauc.exact(labels, scores))) < 1e-4
