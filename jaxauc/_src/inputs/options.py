"""The options that public functions take, and their checks."""

import operator
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from jaxauc._src.inputs.conversion import as_array
from jaxauc._src.numerics.backends import Array, ArrayLike
from jaxauc._src.numerics.dispatch import is_traced, to_host

type Average = Literal["macro", "weighted", "micro", None]
type GroupAverage = Literal["macro", "weighted", "micro", "rows", None]
type Curve = Literal["ROC", "PR", "PRGAIN"]
type BoundedCurve = Literal["ROC", "PR"]
type Goal = Literal["precision", "f1"]
type IntervalMethod = Literal["logit", "wald"]
type Strategy = Literal["uniform", "quantile"]
type Resolution = Literal["high", "medium", "low", "high-v1", "medium-v1", "low-v1"]
type SummationMethod = Literal[
    "careful_interpolation", "interpolation", "trapezoidal", "minoring", "majoring"
]

# This is how `Task.settings` appear at the end of the name of a state or a buffer.
TASK_PATTERN = (
    r"(?:,(?P<kind>labels|classes)=(?P<size>\d+))?(?:,slices=(?P<slices>\d+))?(?P<soft>,soft)?"
)


class Task(NamedTuple):
    """How many binary problems a state holds, and how a batch's labels encode them.

    A slice is a subset of the rows, such as a country. Each label of each slice is a problem, and
    they are laid out slice by slice. Once rows are counted, a `labels` axis runs over all problems.

    Attributes:
      kind: Binary, multi-label (a 0 or 1 for each label) or multi-class (the number of a class).
      size: The number of labels or classes.
      num_slices: The number of slices, or None if rows have none.
      soft: Whether a label may be any number in [0, 1].
    """

    kind: Literal["binary", "labels", "classes"] = "binary"
    size: int = 1
    num_slices: int | None = None
    soft: bool = False

    @classmethod
    def of(
        cls,
        num_labels: int | None,
        num_classes: int | None,
        num_slices: int | None = None,
        soft_labels: bool = False,
    ) -> "Task":
        if num_labels is not None and num_classes is not None:
            raise ValueError(
                "Give at most one of num_labels (a 0 or 1 for each label) and num_classes (one "
                f"integer a row); got {num_labels} and {num_classes}."
            )
        if num_slices is not None:
            num_slices = whole_number("num_slices", num_slices, least=1)
        rest = num_slices, bool(soft_labels)
        if num_labels is not None:
            return cls("labels", whole_number("num_labels", num_labels, least=1), *rest)
        if num_classes is not None:
            return cls("classes", whole_number("num_classes", num_classes, least=2), *rest)
        return cls("binary", 1, *rest)

    @classmethod
    def parse(cls, match: re.Match[str]) -> "Task":
        """The task that `TASK_PATTERN` found in a name."""
        kind: Any = match["kind"] or "binary"
        num_slices = int(match["slices"]) if match["slices"] else None
        return cls(kind, int(match["size"] or 1), num_slices, bool(match["soft"]))

    @property
    def num_problems(self) -> int:
        return (self.num_slices or 1) * self.size

    @property
    def slice_axis(self) -> tuple[int, ...]:
        return () if self.num_slices is None else (self.num_slices,)

    @property
    def axes(self) -> tuple[int, ...]:
        """The sizes of the slice axis and the label axis, if a result has them."""
        return self.slice_axis + (() if self.kind == "binary" else (self.size,))

    def by_slice(self, values: Any) -> Any:
        """Splits the first axis into slices and labels. With no slices, that axis has size 1."""
        slices = self.num_slices or 1
        return values.reshape(slices, len(values) // slices, *values.shape[1:])

    def unwrap(self, values: Any) -> Any:
        """Turns a first axis of problems into the user's slice axis and label axis."""
        if self.num_slices is None:
            return values[0] if self.kind == "binary" else values
        return values if self.kind == "binary" else self.by_slice(values)

    @property
    def settings(self) -> list[str]:
        """The parts of a state's name, as in `["labels=14", "slices=200", "soft"]`."""
        labels = [] if self.kind == "binary" else [f"{self.kind}={self.size}"]
        return [*labels, *(f"slices={n}" for n in self.slice_axis), *["soft"] * self.soft]


def one_of(name: str, value: Any, literal: Any) -> Any:
    """Returns `value` if it is one of the values of a `Literal` type, and otherwise raises."""
    choices = get_args(literal.__value__)
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def curve_name(curve: str, literal: Any = Curve) -> Any:
    """The checked name of a curve, in upper case."""
    return one_of("curve", text_of(curve).upper(), literal)


def text_of(option: Any) -> str:
    """A string, or the value of an enum of strings, which is how Keras keeps its options."""
    return str(getattr(option, "value", option))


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
    """A checked scalar in [0, 1], less any ends in `exclude`."""
    if shape := np.shape(value):
        raise ValueError(f"{name} must be a scalar; got shape {shape}.")
    return fractions(name, value, exclude=exclude)


def fractions(name: str, value: ArrayLike, *, exclude: tuple[int, ...] = ()) -> Array:
    """Floats in [0, 1], less any ends in `exclude`. The caller checks the range of traced ones."""
    interval = f"{'(' if 0 in exclude else '['}0, 1{')' if 1 in exclude else ']'}"
    return _floats(name, value, lambda x: 0 <= x <= 1 and x not in exclude, f"lie in {interval}")


def amounts(name: str, value: ArrayLike, *, allow_zero: bool = True) -> Array:
    """Numbers of rows, or weights, as floats. The caller checks the range of traced ones."""
    rule = f"be a number of rows, or a weight, {'from 0 up' if allow_zero else 'above 0'}"
    return _floats(name, value, lambda x: x > 0 or (x == 0 and allow_zero), rule)


def _floats(name: str, value: ArrayLike, is_valid: Callable[[float], bool], rule: str) -> Array:
    array = as_array(name, value)
    if is_traced(array):
        return array if array.dtype == np.float64 else array.astype(np.float32)
    numbers = np.asarray(to_host(array), np.float32 if array.dtype == np.float32 else np.float64)
    for number in numbers.ravel().tolist():
        if not is_valid(number):
            raise ValueError(f"{name} must {rule}; got {number}.")
    return numbers
