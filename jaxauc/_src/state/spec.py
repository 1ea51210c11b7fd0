"""What AUC and log loss states have in common: a spec, and sums that are read through it."""

import dataclasses
import operator
from typing import Any, Protocol

import jax

from jaxauc._src.inputs.causes import LabelTotals
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import limbs
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state.layout import Layout, SideSum


class Spec(Protocol):
    """The settings of a state."""

    @property
    def setting(self) -> str:
        """The start of the state's name, with the stored format, as in `v2,grid=high`."""

    @property
    def task(self) -> Task: ...

    @property
    def layout(self) -> Layout: ...

    @property
    def needs_unit_interval(self) -> bool:
        """Whether a score outside [0, 1] is invalid."""

    def read(self, store: Limbs) -> "Sums": ...


@dataclasses.dataclass(frozen=True)
class Sums:
    """A state's two arrays together with its spec, which says what each slot holds."""

    spec: Spec = dataclasses.field(metadata={"static": True})
    store: Limbs

    @property
    def task(self) -> Task:
        return self.spec.task

    def table(self, number: int) -> Any:
        """One table, as `(labels, 2, bins)`, in float32. Table 0 has the bins themselves."""
        return operator.add(*(self.spec.layout.tables(limb)[number] for limb in self.store))

    @property
    def invalid(self) -> Array:
        return self.spec.layout.invalid(self.store)

    def side_sum(self, which: SideSum) -> Array:
        return operator.add(*(self.spec.layout.side_sum(limb, which) for limb in self.store))

    def label_totals(self) -> LabelTotals:
        mass, _ = limbs.total(jax.tree.map(lambda x: self.spec.layout.tables(x)[0], self.store), 2)
        return LabelTotals(mass[:, 1], mass[:, 0], self.invalid)
