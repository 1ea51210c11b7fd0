"""Finds a batch among the keyword arguments that NNX and CLU hand to every metric."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from jaxauc._src.state.state import State
from jaxauc._src.streams import update


class Keywords(NamedTuple):
    """The keyword under which each argument of `update` arrives."""

    labels: str
    scores: str
    weights: str | None
    mask: str | None

    def update(
        self, state: State, outputs: Mapping[Any, Any], axis_name: Hashable | None = None
    ) -> State:
        for role, keyword in self._asdict().items():
            # Only the default names of the optional arguments may be missing.
            optional = role in ("weights", "mask") and keyword in (role, None)
            if keyword not in outputs and not optional:
                raise TypeError(
                    f"The AUC reads its {role} from `{keyword}=`; got {sorted(outputs)}. Pass it, "
                    f"or create the metric with `{role}_key=` set to another name."
                )
        labels, scores, weights, mask = (outputs.get(keyword) for keyword in self)
        return update(state, labels, scores, weights, mask=mask, axis_name=axis_name)
