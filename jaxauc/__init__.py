"""Streaming ROC and precision-recall AUC for JAX."""

import importlib
from types import ModuleType

from jaxauc import log_loss
from jaxauc._src.areas import average_precision, compute, partial_auc
from jaxauc._src.bounds import Interval, bounds
from jaxauc._src.curves import (
    Confusion,
    PrCurve,
    RocCurve,
    confusion,
    operating_point,
    pr_curve,
    roc_curve,
)
from jaxauc._src.delong import Comparison, compare, confidence_interval
from jaxauc._src.exact import Exact, exact
from jaxauc._src.grouped import grouped_auc
from jaxauc._src.reading import NaNWarning, Totals, check, totals
from jaxauc._src.state import State, merge, reset
from jaxauc._src.streaming import decay, init, update

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "Confusion",
    "Exact",
    "Interval",
    "NaNWarning",
    "PrCurve",
    "RocCurve",
    "State",
    "Totals",
    "average_precision",
    "bounds",
    "check",
    "compare",
    "compute",
    "confidence_interval",
    "confusion",
    "decay",
    "exact",
    "grouped_auc",
    "init",
    "log_loss",
    "merge",
    "operating_point",
    "partial_auc",
    "pr_curve",
    "reset",
    "roc_curve",
    "totals",
    "update",
]


def __getattr__(name: str) -> ModuleType:
    """Imports a module that needs an extra when it is first used."""
    if name in ("clu", "keras", "nnx", "plot"):
        return importlib.import_module(f"jaxauc.{name}")
    raise AttributeError(f"module 'jaxauc' has no attribute {name!r}")
