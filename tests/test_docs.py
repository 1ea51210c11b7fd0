"""The code in the manual and in the docstrings runs, and prints what it says."""

import doctest
import importlib
import inspect
import pathlib
import re

import jax
import numpy as np
import pytest
from matplotlib import pyplot

import jaxauc

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
MODULES = sorted((ROOT / "jaxauc").rglob("*.py"))

pytestmark = pytest.mark.usefixtures("standard_promotion")


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_page(page, tmp_path, monkeypatch):
    """A page's blocks share one namespace. The comment after each print is its output."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for code in blocks(page):
        printed = []
        namespace["print"] = lambda *values, printed=printed: printed.append(
            " ".join(map(str, values))
        )
        exec(compile(code, page.name, "exec"), namespace)
        assert printed == re.findall(r"print\(.*\)  # (.*)", code)
    pyplot.close("all")


@pytest.mark.parametrize(
    "path", [path for path in MODULES if ">>>" in path.read_text("utf-8")], ids=lambda p: p.stem
)
def test_docstrings(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    result = doctest.testmod(module, extraglobs={"jax": jax, "np": np, "jaxauc": jaxauc})
    pyplot.close("all")
    assert result.attempted and not result.failed


def test_the_reference_covers_every_public_name():
    listed = re.findall(r"^::: jaxauc\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert set(listed) == {*jaxauc.__all__, "plot", "nnx", "clu", "keras"}


@pytest.mark.parametrize("suffix", ["", ".log_loss", ".plot", ".clu", ".keras", ".nnx"])
def test_every_public_function_documents_its_arguments_and_result(suffix):
    module = importlib.import_module(f"jaxauc{suffix}")
    members = [getattr(module, name) for name in module.__all__]
    for function in (x for x in members if inspect.isfunction(x) or x.__name__ == "AUC"):
        signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
        text = function.__doc__
        for name in set(signature.parameters) - {"self"}:
            assert re.search(rf"^ +\**{name}: ", text, re.M), (function, name)
        has_result = inspect.isfunction(function) and signature.return_annotation is not None
        assert "Returns:" in text or not has_result, function
        assert ">>>" in text, function


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
