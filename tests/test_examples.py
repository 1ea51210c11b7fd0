"""Each example checks itself against an exact value, and fails if it is off."""

import os
import pathlib
import subprocess
import sys

import pytest

EXAMPLES = sorted((pathlib.Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_example(example, tmp_path):
    assert "assert " in example.read_text()
    devices = {"JAX_NUM_CPU_DEVICES": "4"} if example.stem == "train" else {}
    subprocess.run([sys.executable, example], cwd=tmp_path, env=os.environ | devices, check=True)
