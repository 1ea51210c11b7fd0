"""Streaming ROC and precision-recall AUC for JAX."""

import importlib
from types import ModuleType

from jax.export import register_namedtuple_serialization as _register

from jaxauc import log_loss
from jaxauc._src.exact.buffer import Buffer, Rows, rows
from jaxauc._src.exact.exact import Exact, exact
from jaxauc._src.inputs.explanations import CrowdingWarning, NaNWarning
from jaxauc._src.readers import points as _points
from jaxauc._src.readers.areas import average_precision, compute, partial_auc
from jaxauc._src.readers.bounds import bounds
from jaxauc._src.readers.calibration import Calibration, calibration
from jaxauc._src.readers.curves import PrCurve, RocCurve, confusion, pr_curve, roc_curve
from jaxauc._src.readers.intervals import confidence_interval
from jaxauc._src.readers.operating import equal_error_rate, operating_point, precision_at_k
from jaxauc._src.readers.points import Confusion
from jaxauc._src.readers.select import pool, select
from jaxauc._src.readers.totals import Totals, check, totals
from jaxauc._src.scikit_learn import average_precision_score, roc_auc_score
from jaxauc._src.state.create import from_checkpoint, init
from jaxauc._src.state.decay import decay
from jaxauc._src.state.state import State, merge, reset
from jaxauc._src.state.update import update
from jaxauc._src.statistics.bootstrap import bootstrap
from jaxauc._src.statistics.compare import Comparison, compare
from jaxauc._src.statistics.grouped import grouped_auc
from jaxauc._src.statistics.jackknife import jackknife
from jaxauc._src.statistics.summary import summary
from jaxauc._src.tally import Interval

__version__ = "0.5.0"

__all__ = [
    "Buffer",
    "Calibration",
    "Comparison",
    "Confusion",
    "CrowdingWarning",
    "Exact",
    "Interval",
    "NaNWarning",
    "PrCurve",
    "RocCurve",
    "Rows",
    "State",
    "Totals",
    "average_precision",
    "average_precision_score",
    "bootstrap",
    "bounds",
    "calibration",
    "check",
    "compare",
    "compute",
    "confidence_interval",
    "confusion",
    "decay",
    "equal_error_rate",
    "exact",
    "from_checkpoint",
    "grouped_auc",
    "init",
    "jackknife",
    "log_loss",
    "merge",
    "operating_point",
    "partial_auc",
    "pool",
    "pr_curve",
    "precision_at_k",
    "reset",
    "roc_auc_score",
    "roc_curve",
    "rows",
    "select",
    "summary",
    "totals",
    "update",
]

# `jax.export` can then save a function that returns one of these.
_RESULTS = Calibration, Comparison, Confusion, Interval, PrCurve, RocCurve, Rows, Totals
for _result in *_RESULTS, _points.OperatingPoint, _points.TopRows:
    _register(_result, serialized_name=f"jaxauc.{_result.__name__}")


def __getattr__(name: str) -> ModuleType:
    """Imports a module that needs an extra when it is first used."""
    if name not in ("clu", "keras", "nnx", "plot"):
        raise AttributeError(f"module 'jaxauc' has no attribute {name!r}")
    try:
        return importlib.import_module(f"jaxauc.{name}")
    except ImportError as error:
        raise AttributeError(str(error)) from error
