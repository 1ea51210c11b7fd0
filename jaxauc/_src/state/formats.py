"""The name that stands for a state's settings in its pytree and in a checkpoint.

A name is the format version, the grid or loss, and the task, as in `v2,grid=high,labels=14`. The
arrays under a released name never change their shape or meaning, so new settings get new names.
Each grid has its own version: only the default grid has a v2.
"""

import functools
import re
from collections.abc import Callable

from jaxauc._src import settings
from jaxauc._src.grids import default, v1
from jaxauc._src.grids.fixed import CustomGrid, EvenGrid
from jaxauc._src.inputs.options import TASK_PATTERN, Task
from jaxauc._src.state.kinds import AucSpec, LossSpec, Spec

MAX_STATE_BYTES = 2**31  # This keeps every index into a state well within an int32.
RESOLUTIONS = default.RESOLUTIONS | v1.RESOLUTIONS

# Each pattern has one group. Its function makes the spec from that group and a task.
_SPECS: dict[str, Callable[[str, Task], Spec]] = {
    r"v2,grid=(high|medium|low)": lambda name, task: AucSpec(RESOLUTIONS[name], task),
    r"v1,grid=(high|medium|low)": lambda name, task: AucSpec(RESOLUTIONS[f"{name}-v1"], task),
    r"v1,grid=even-(\d+)": lambda number, task: AucSpec(EvenGrid(int(number)), task),
    r"v1,grid=custom-([0-9a-f]+)": lambda digest, task: AucSpec(CustomGrid(digest), task),
    r"v1,log_loss=(logits|probabilities)": lambda scores, task: LossSpec(scores == "logits", task),
}


def is_name(key: object) -> bool:
    """Whether a key of a pytree has the form of a name, in any format version."""
    return isinstance(key, str) and re.match(r"v\d+,\w+=", key) is not None


def name_of(spec: Spec) -> str:
    """The name of a spec. It raises if the state would be too large."""
    size = 8 * spec.layout.size  # Each slot has two float32 limbs.
    if size > MAX_STATE_BYTES:
        in_slices = " (over all slices)" if spec.task.num_slices else ""
        raise ValueError(
            f"A state holds at most 2 GiB; {spec.task.num_problems:,} labels{in_slices} of "
            f"{sum(spec.layout.table_sizes):,} bins would take {size / 2**30:.2f} GiB. Use fewer "
            "thresholds, resolution='low', or `exact`."
        )
    return ",".join([spec.setting, *spec.task.settings])


@functools.lru_cache
def spec_of(name: str) -> Spec:
    """The spec that a name stands for."""
    for pattern, make in _SPECS.items():
        if match := re.fullmatch(pattern + TASK_PATTERN, name):
            return make(match[1], Task.parse(match))
    raise ValueError(
        f"Expected a state of format v1 or v2; got one named {name!r}. Read a state from a later "
        "release with that release."
    )


def name_for_pickle(name: str) -> str:
    """The name, as a string that takes its custom thresholds along. `settings` says why."""
    digest = re.search(r"custom-(\w+)", name)
    if digest is None or (thresholds := settings.recall(digest[1])) is None:
        return name
    carrier = settings.NameWithThresholds(name)
    carrier.thresholds = thresholds
    return carrier
