"""A state's settings, and the short string that names them in its pytree and its checkpoints."""

import dataclasses
import functools
import hashlib
import itertools
import re
from typing import Any

import numpy as np

from jaxauc._src import store
from jaxauc._src.arrays import ArrayLike, is_traced
from jaxauc._src.batch import Task, for_device, whole_number
from jaxauc._src.fixed_grid import FixedGrid
from jaxauc._src.float_grid import RESOLUTIONS, FloatGrid

VERSION = "v1"
MAX_STATE_BYTES = 2**30
MAX_HIGH_RESOLUTION_LABELS = 64

_NAME = re.compile(
    rf"{VERSION},grid=(?:(high|low)|even-(\d+)|custom-[0-9a-f]+)(?:,(labels|classes)=(\d+))?"
)


class NameWithThresholds(str):
    """A name that ends in a digest, and carries the thresholds behind it.

    Orbax needs short names, and thresholds cannot be a leaf, which `psum` would add up. Pickles
    refer to this class, so its name and place are part of the stored format.
    """

    thresholds: bytes


@dataclasses.dataclass(frozen=True)
class Settings:
    grid: FixedGrid | FloatGrid
    task: Task

    @property
    def shape(self) -> tuple[int, int, int]:
        """Labels, classes with the negatives first, and slots with the grid's tables first."""
        return self.task.size, 2, sum(self.grid.tables) + store.SHARED_SLOTS

    @property
    def table_slices(self) -> list[slice]:
        ends = itertools.accumulate(self.grid.tables, initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))


def name_of(
    num_thresholds: int | None, thresholds: ArrayLike | None, resolution: str | None, task: Task
) -> str:
    """Checks the arguments of `init`, and names the settings that they ask for."""
    options = {"num_thresholds": num_thresholds, "thresholds": thresholds, "resolution": resolution}
    given = [option for option, value in options.items() if value is not None]
    if len(given) > 1:
        raise ValueError(
            f"Give at most one of num_thresholds, thresholds and resolution; got {given}."
        )
    suffix = "" if task.kind == "binary" else f",{task.kind}={task.size}"
    if num_thresholds is not None:
        bins = whole_number("num_thresholds", num_thresholds, least=2)
        name = f"{VERSION},grid=even-{bins}{suffix}"
    elif thresholds is not None:
        values = _sorted_thresholds(thresholds)
        bins, content = len(values) + 2, values.astype("<f4").tobytes()
        digest = hashlib.sha256(content).hexdigest()[:16]
        name = NameWithThresholds(f"{VERSION},grid=custom-{digest}{suffix}")
        name.thresholds = content
    else:
        if resolution is None:
            resolution = "high" if task.size <= MAX_HIGH_RESOLUTION_LABELS else "low"
        if resolution not in RESOLUTIONS:
            raise ValueError(f"resolution must be 'high' or 'low'; got {resolution!r}.")
        bins = sum(RESOLUTIONS[resolution].tables)
        name = f"{VERSION},grid={resolution}{suffix}"
    size = 16 * task.size * (bins + store.SHARED_SLOTS)
    if size > MAX_STATE_BYTES:
        raise ValueError(
            f"A state holds at most 1 GiB; {task.size:,} labels of {bins:,} bins would take "
            f"{size / 2**30:.2f} GiB. Use fewer thresholds, resolution='low', or `exact`."
        )
    return name


def _sorted_thresholds(thresholds: ArrayLike) -> np.ndarray:
    if is_traced(thresholds):
        raise ValueError("thresholds are static; got a traced array. Make them with NumPy.")
    values = np.asarray(for_device("thresholds", thresholds), np.float32)
    if values.ndim > 1 or values.size == 0 or not np.isfinite(values).all():
        raise ValueError(
            f"thresholds must be a list of one or more finite float32 values; got {values}."
        )
    return np.unique(values + np.float32(0))  # Adding 0 turns -0.0 into 0.0.


@functools.lru_cache(typed=True)
def parse(name: str) -> Settings:
    match = _NAME.fullmatch(name)
    if match is None:
        raise ValueError(
            f"Expected an AUC state of format {VERSION}; got one named {name!r}. Read a log loss "
            "state with `jaxauc.log_loss`, and a state from a later release with that release."
        )
    resolution, num_thresholds, size = match[1], match[2], match[4]
    kind: Any = match[3]
    task = Task(kind, int(size)) if kind else Task()
    if resolution:
        return Settings(RESOLUTIONS[resolution], task)
    if num_thresholds:
        return Settings(FixedGrid.evenly(int(num_thresholds)), task)
    if not isinstance(name, NameWithThresholds):
        raise ValueError(
            f"The state {name!r} came without its thresholds. Restore it with "
            "`jaxauc.init(thresholds=...)` as the target."
        )
    return Settings(FixedGrid(np.frombuffer(name.thresholds, "<f4")), task)
