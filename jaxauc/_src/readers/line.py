"""Puts a tally's cells in order, for curves and thresholds, and finds where its ties lie."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np

from jaxauc._src.grids import shares
from jaxauc._src.grids.cells import Digit
from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.floats import from_ordinal, ordinal
from jaxauc._src.numerics.indexing import ascending_order, first_rows, put, take, top_indices
from jaxauc._src.numerics.loops import in_blocks
from jaxauc._src.numerics.scans import monotone_cumsum, running_max
from jaxauc._src.tally import Source, Tally

# Ties are looked for this many at a time, which takes a few megabytes.
_TIES_AT_ONCE = 1024


@dataclasses.dataclass(kw_only=True)
class Line(Tally):
    """A tally whose cells run from the top score down.

    Attributes:
      thresholds: For each cell, a score that its rows reach and those of later cells do not.
    """

    thresholds: Array

    @functools.cached_property
    def is_tie(self) -> Array:
        """Whether nearly all of each cell's rows have one sign."""
        xp = namespace(self.positives)
        mass, balance = xp.stack([self.positives, self.negatives]), xp.stack(self.balances)
        return shares.one_sign(mass, balance)[0] >= shares.NEARLY


def in_line(source: Source, tally: Tally) -> Line:
    """The tally in order. Estimated masses are rounded if the counts were whole numbers."""
    fields = tally.positives, tally.negatives, tally.lowest, tally.highest
    if tally.above is None:
        if source.binned or not source.rounds_scores:
            return Line(*fields, thresholds=tally.lowest)
        # A buffer's cells can repeat a score, and the first of each run stands for its rows.
        scores = ordinal(tally.lowest)
        is_first = scores != namespace(scores).roll(scores, 1, 1)
        return Line(*fields, thresholds=from_ordinal(_with_room_to_round(scores, scores, is_first)))
    xp, order = namespace(tally.lowest), ascending_order(-ordinal(tally.lowest))
    (*masses, lowest, highest), balances = jax.tree.map(
        lambda x: take(x, order) if np.ndim(x) else x, (fields, tally.balances)
    )
    p, n = (xp.where(source.are_whole(), _rounded(mass), mass) for mass in masses)
    edges = _with_room_to_round(ordinal(lowest), ordinal(highest), p + n > 0)
    thresholds = from_ordinal(_without_idle_subnormals(edges, p + n > 0))
    return Line(p, n, lowest, highest, balances, digits=tally.digits, thresholds=thresholds)


def _rounded(mass: Array) -> Array:
    """Whole numbers whose running sum stays within about a half of that of `mass`."""
    xp = namespace(mass)
    whole = xp.floor(mass)
    # A row is often shared equally between two cells. The extra 0.01 makes its half round up on
    # every platform, whatever the last bits are.
    running = xp.floor(monotone_cumsum(mass - whole) + 0.51)
    return whole + xp.diff(xp.pad(running, [(0, 0), (1, 0)]))


def _with_room_to_round(lowest: Array, highest: Array, has_rows: Array) -> Array:
    """Lowers each cell's lowest ordinal by one float, if no row lies there, to give its threshold.

    A float64 score may have been rounded up to the cell's edge, and must still pass the threshold.
    Round numbers stay, because a score that equals one is seldom the result of rounding.
    """
    xp, nothing = namespace(lowest), np.iinfo(np.int32).min
    tops = xp.pad(
        xp.where(has_rows, highest, nothing)[:, 1:], [(0, 0), (0, 1)], constant_values=nothing
    )
    has_room = running_max(tops[:, ::-1])[:, ::-1] < lowest - 1
    return lowest - (has_room & (lowest & 0xFFF != 0)).astype(np.int32)


def _without_idle_subnormals(edges: Array, has_rows: Array) -> Array:
    """Raises positive subnormal thresholds to the first normal float, if no row lies among them.

    XLA's CPU backend reads a subnormal as 0, so a score of 0 would pass such a threshold.
    """
    subnormal = (edges > 0) & (edges < 2**23)
    is_idle = ~(subnormal & has_rows).any(-1, keepdims=True)
    return namespace(edges).where(subnormal & is_idle, 2**23, edges)


def with_ties_found(line: Line, priority: Array, number: int) -> Line:
    """Looks up the exact score of up to `number` ties, and narrows their cells to it.

    The cells with the highest positive `priority` come first. A cell whose rows have one sign, but
    fit in no single leaf, turns out to be no tie, and its balance is set to 0.
    """
    if not (line.digits and number):
        return line
    xp, fields = namespace(priority), (line.lowest, line.highest, *line.balances)
    is_open = line.is_tie & (ordinal(line.lowest) < ordinal(line.highest))
    priority = xp.where(is_open & (line.positives + line.negatives > 0), priority, 0)
    index = top_indices(priority, min(number, priority.shape[1]))
    index = first_rows(index.T, (priority > 0).sum(1).max(initial=1))

    def find(index: Array) -> list[Array]:
        lowest, highest, of_p, of_n, p, n, wanted = (
            take(x, index.T) for x in (*fields, line.positives, line.negatives, priority)
        )
        low, high, is_tie = _follow(
            line.digits, lowest, highest, xp.stack([n, p]), xp.stack([of_n, of_p])
        )
        ends = [xp.where((wanted > 0) & is_tie, *x).T for x in ((low, lowest), (high, highest))]
        return ends + [xp.where((wanted > 0) & ~is_tie, 0, x).T for x in (of_p, of_n)]

    found = in_blocks(find, index, max(_TIES_AT_ONCE // len(priority), 1))
    low, high, of_p, of_n = (put(x, index.T, new.T) for x, new in zip(fields, found, strict=True))
    return dataclasses.replace(line, lowest=low, highest=high, balances=(of_p, of_n))


def _follow(
    digits: Sequence[Digit], lowest: Array, highest: Array, mass: Array, balance: Array
) -> tuple[Array, Array, Array]:
    """Narrows the range of each tie to the children that fit it best, one digit at a time.

    It returns the new lowest and highest scores, and whether the tie fitted at every digit.
    """
    xp, mass, balance = namespace(mass), mass[..., None], balance[..., None]
    low, high = (ordinal(end)[None, ..., None] for end in (lowest, highest))
    is_tie = low <= high
    for digit in digits:
        parent, last = (digit.key(end) >> digit.bits + digit.later_bits for end in (low, high))
        prefix, start, size = digit.children(parent)
        overlaps = (size > 0) & (start <= high) & (start + size > low)
        room = xp.where(overlaps, digit.room_for_a_tie(prefix, balance), 0)
        first, final, misfit = shares.best_fit(mass, room, is_last=not digit.later_bits)
        fits = misfit < np.inf
        # There is nothing to find if the range is still wider than a parent, or is one child.
        is_search = (parent == last) & (overlaps.sum(-1, keepdims=True) > 1)
        low = xp.where(is_search & fits, xp.take_along_axis(start, first, -1), low)
        high = xp.where(is_search & fits, xp.take_along_axis(start + size - 1, final, -1), high)
        is_tie &= fits | ~is_search
    return from_ordinal(low[0, ..., 0]), from_ordinal(high[0, ..., 0]), is_tie[0, ..., 0]
