"""What the first release computed and stored. Never write these files again: add a migration."""

import pathlib

import golden
import numpy as np
import pytest

STORED = pathlib.Path(__file__).parent / "data" / "v1"


@pytest.mark.parametrize("source", golden.SOURCES)
def test_results_and_stored_bytes(source):
    with np.load(STORED / "golden.npz") as file:
        recorded = dict(file)
    for name, value in golden.results(source).items():
        np.testing.assert_allclose(value, recorded[name], rtol=1e-6, err_msg=name)
