"""The options that public functions take, and their checks."""

import operator
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import jax
import numpy as np

from jaxauc._src.inputs.conversion import as_array
from jaxauc._src.numerics.backends import Array, ArrayLike
from jaxauc._src.numerics.dispatch import is_traced

Average: TypeAlias = Literal["macro", "weighted", "micro", None]
GroupAverage: TypeAlias = Literal["macro", "weighted", "micro", "rows", None]
Curve: TypeAlias = Literal["ROC", "PR"]
Goal: TypeAlias = Literal["precision", "f1"]
Resolution: TypeAlias = Literal["high", "medium", "low"]
SummationMethod: TypeAlias = Literal[
    "careful_interpolation", "interpolation", "trapezoidal", "minoring", "majoring"
]


class Task(NamedTuple):
    """How many binary problems a batch holds, and how its labels encode them."""

    kind: Literal["binary", "labels", "classes"] = "binary"
    size: int = 1

    @classmethod
    def of(cls, num_labels: int | None, num_classes: int | None) -> "Task":
        if num_labels is not None and num_classes is not None:
            raise ValueError(
                "Give at most one of num_labels (a 0 or 1 for each label) and num_classes (one "
                f"integer a row); got {num_labels} and {num_classes}."
            )
        if num_labels is not None:
            return cls("labels", whole_number("num_labels", num_labels, least=1))
        if num_classes is not None:
            return cls("classes", whole_number("num_classes", num_classes, least=2))
        return cls()

    def unwrap(self, by_label: Any) -> Any:
        """Values for each label, without that axis if the task is binary."""
        return by_label[0] if self.kind == "binary" else by_label

    @property
    def settings(self) -> list[str]:
        """As in `["labels=14"]`."""
        return [] if self.kind == "binary" else [f"{self.kind}={self.size}"]


def one_of(name: str, value: Any, literal: Any) -> Any:
    """`value`, once it is seen to be among those of a `Literal` type."""
    choices = get_args(literal)
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def curve_name(curve: str) -> Curve:
    """A curve that was named in any letter case."""
    return one_of("curve", str(curve).upper(), Curve)


def at_most_one(**options: object) -> None:
    given = [name for name, value in options.items() if value is not None]
    if len(given) > 1:
        *first, last = options
        raise ValueError(f"Give at most one of {', '.join(first)} and {last}; got {given}.")


def whole_number(name: str, value: Any, *, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")
    return operator.index(value)


def fraction(name: str, value: ArrayLike, *, exclude: tuple[int, ...] = ()) -> Array:
    """A float scalar in [0, 1]. The range of a traced one is left for the caller to check."""
    array = as_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be a scalar; got shape {array.shape}.")
    if is_traced(array):
        return array if array.dtype == np.float64 else array.astype(np.float32)
    number = float(jax.device_get(array))
    if not 0 <= number <= 1 or number in exclude:
        interval = f"{'(' if 0 in exclude else '['}0, 1{')' if 1 in exclude else ']'}"
        raise ValueError(f"{name} must lie in {interval}; got {number}.")
    return np.asarray(number, np.float32 if array.dtype == np.float32 else np.float64)
