"""What the NNX, CLU and Keras metrics share: their settings, and how they take a batch."""

import dataclasses
import functools
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer, BufferSpec
from jaxauc._src.grids.fixed import FixedGrid
from jaxauc._src.inputs.conversion import as_array, for_device
from jaxauc._src.inputs.options import Average, Curve, SummationMethod
from jaxauc._src.numerics.backends import Array, ArrayLike, as_float32
from jaxauc._src.numerics.dispatch import snapshot
from jaxauc._src.readers import areas, reading
from jaxauc._src.state import formats, update
from jaxauc._src.state.create import empty_stream
from jaxauc._src.state.kinds import AucSpec, Spec
from jaxauc._src.state.state import State

type Reader = Callable[[Any], Any]


def reader_of(
    reader: Reader | None, curve: Curve, summation_method: SummationMethod, average: Average
) -> Reader:
    """The reader that was given, or else the area that the other keywords ask for."""
    area = areas.Area.of(curve, summation_method, average)
    if reader is None:
        return area
    reading.require_reader(reader)
    if (area.curve, average) != ("ROC", "macro") or not summation_method.endswith("interpolation"):
        raise ValueError(
            "curve, summation_method and average do not apply to a reader. Give it its own, as in "
            "`reader=functools.partial(jaxauc.average_precision, average='micro')`."
        )
    return reader


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A metric's settings. They hold no array, since metrics are often defined at import.

    Pickled CLU metrics name this class and `Keywords`, so both must stay in this module.

    Attributes:
      name: The name of the metric's state or buffer.
      reader: The function that gives the metric's result from that.
    """

    name: str
    reader: Reader

    @property
    def spec(self) -> Spec | BufferSpec:
        return buffers.spec_of(self.name) or formats.spec_of(self.name)

    @property
    def fixed_grid(self) -> FixedGrid | None:
        spec = self.spec
        return spec.grid if isinstance(spec, AucSpec) and isinstance(spec.grid, FixedGrid) else None

    @property
    def wants_probabilities(self) -> bool:
        """Whether logits would give a wrong figure.

        They would for thresholds in [0, 1], and for classes, whose softmax changes the order.
        """
        if self.spec.task.kind == "classes" or self.fixed_grid is None:
            return self.spec.task.kind == "classes"
        thresholds = self.fixed_grid.inner_thresholds
        return bool((thresholds == thresholds.clip(0, 1)).all())

    def empty(self) -> Any:
        return empty_stream(self.name)

    def check_settings(self, state: State | Buffer) -> Any:
        """Returns `state` if it has these settings, and otherwise raises."""
        found = list(state[0]) if isinstance(state, State | Buffer) else [type(state).__name__]
        if found != [self.name]:
            raise ValueError(f"The metric holds a state of {self.name}; got {found[0]}.")
        return state

    def for_state(self, state: State | Buffer) -> "Recipe":
        """This recipe, with the name of `state` if that differs only by a default grid of v1."""
        names = [self.name, *state.counts] if isinstance(state, State) else []
        old = re.fullmatch(r"v2,grid=\w+(.*) (v1,grid=(?:high|medium|low)\1)", " ".join(names))
        return dataclasses.replace(self, name=old[2]) if old else self

    def update(
        self,
        state: Any,
        labels: ArrayLike,
        scores: ArrayLike,
        from_logits: bool,
        axis_name: Hashable | None = None,
        **beside: Any,
    ) -> Any:
        """`jaxauc.update`, for the forms in which frameworks give a batch."""
        labels, scores = as_array("labels", labels), as_array("scores", scores)
        task = self.spec.task
        if task.kind == "classes" and not task.soft and labels.shape == scores.shape != ():
            labels = _class_numbers(snapshot(for_device(labels)))
        if from_logits and task.kind == "classes":
            scores = _squashed(snapshot(for_device(scores)), jax.nn.softmax)
        elif from_logits and self.fixed_grid is not None:
            scores = _squashed(snapshot(for_device(scores)), jax.nn.sigmoid)
        return update.update(state, labels, scores, axis_name=axis_name, **beside)


@jax.jit
def _class_numbers(one_hot: Array) -> jax.Array:
    """The class of each one-hot row. Any other row gets NaN, which makes it invalid."""
    is_valid = ((one_hot != 0).sum(-1) == 1) & (one_hot.astype(jnp.float32) == 1).any(-1)
    return jnp.where(is_valid, one_hot.argmax(-1).astype(jnp.float32), jnp.nan)


@functools.partial(jax.jit, static_argnums=1)
def _squashed(logits: Array, function: Callable[[Any], jax.Array]) -> jax.Array:
    # The result is float32, since narrower probabilities would tie.
    return function(as_float32(logits))


@dataclasses.dataclass(frozen=True)
class Keywords:
    """The keywords under which NNX and CLU hand arrays to a metric."""

    labels: str
    scores: str
    weights: str | None
    mask: str | None
    slices: str
    groups: str
    from_logits: bool | None

    def find(self, recipe: Recipe, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """Picks the arguments of `Recipe.update` out of everything that a model gave."""
        wanted: dict[str, Any] = {"labels": self.labels, "scores": self.scores}
        for role, keyword in ("weights", self.weights), ("mask", self.mask):
            # An array may be missing only if its keyword is the default.
            if keyword is not None and (keyword != role or keyword in outputs):
                wanted[role] = keyword
        if recipe.spec.task.num_slices is not None:
            wanted["slices"] = self.slices
        if isinstance(recipe.spec, BufferSpec) and recipe.spec.grouped:
            wanted["groups"] = self.groups
        for role, keyword in wanted.items():
            if keyword not in outputs:
                raise TypeError(
                    f"The AUC reads its {role} from `{keyword}=`; got {sorted(outputs)}. Pass it, "
                    f"or create the metric with `{role}_key=` set to another name."
                )
        by_name = "logit" in self.scores.lower() and recipe.wants_probabilities
        from_logits = by_name if self.from_logits is None else self.from_logits
        return {role: outputs[key] for role, key in wanted.items()} | {"from_logits": from_logits}
