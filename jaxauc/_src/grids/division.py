"""Reads the default grid, by dividing the bins that matter most into parts, and those into leaves.

A cell is a bin, a part or a leaf, and the cells that it is divided into are its children. A bin has
a slot of its own, so its mass is known. Children share slots, so a slot overcounts, as in a
count-min sketch: it gives only an upper bound on each child. Dividing a cell means sharing its mass
among its children, within those bounds. docs/grid.md works through an example. A `Split` says how:
by the best guess (`ESTIMATE`), only where the bounds leave no choice (`CERTAIN`), or in the order
that gives the highest or the lowest AUC (`BEST` and `WORST`).

A tie is a set of rows with one score. Rows are also counted by one bit of a hash of their score,
which all rows of a tie share, and a crowd of different scores does not. A label is one binary
problem, and a score's ordinal is its rank among all float32 values.

Arrays have the shape `(2, labels, cells)`, with the negatives first and the cells ascending. The
first axis is 1 for what both classes share. During a division there is a last axis of children.
"""

import abc
import functools
from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxauc._src.grids.key import INFINITY, MonotoneKey
from jaxauc._src.numerics import indexing
from jaxauc._src.numerics.backends import Array, from_ordinal, namespace, opaque, ordinal, ratio
from jaxauc._src.numerics.dispatch import if_needed
from jaxauc._src.numerics.indexing import look_up, put, sum_after, sum_at, sum_before
from jaxauc._src.tally import Grid, Split, Tables, Tally, TallyReader

# A label is not divided if no bin holds more than this share of a class. No rate could then be off
# by more than that, which is half of what a `CrowdingWarning` allows.
_LIGHT = 0.005
# A cell is a tie if this share of it has one score. At 1, a single stray row would hide a heavy
# tie. Much lower, a tie would swallow enough of its neighbours to move a rate by 0.01. For the
# same reason, children are said to hold a mass if they have room for this share of it.
_TIE_SHARE = 0.99
# A cell stays whole if its own rows are under this share of what its children's slots hold. The
# slots then mostly show the shape of other cells, and dividing by them would add noise.
_LEAST_OWN_SHARE = 0.1
# A slot's sum is exact, and is then rounded to float32. Adding up a cell's children rounds a few
# times more, so two values that should be equal can differ by this share: eight roundings.
_SUM_ERROR = 2.0**-21
# Small counts often meet a limit exactly. This factor is well above their rounding and far below
# one row, so that they pass the limit on every platform.
_WITH_SLACK = 1 + 16 * _SUM_ERROR


class Digit(NamedTuple):
    """A digit of the key after the bin: the part or the leaf. It numbers a cell's children."""

    key: MonotoneKey
    bits: int  # The width of this digit.
    later_bits: int  # The width of the digits after it.
    num_divided: int  # How many cells are divided by this digit.
    # The mass by the key up to this digit, modulo the table's length. Parts have two more tables,
    # of another length, for the rows with a hash bit of 0 and of 1.
    tables: tuple[Array, ...]
    # A cell is a tie only if its misfit in `_best_fit` is under this. Only format v1 sets it.
    most_misfit: float = np.inf

    @property
    def has_hash_bits(self) -> bool:
        return len(self.tables) > 1

    def children(self, parents: Array) -> tuple[Array, Array, Array]:
        """The prefix, lowest ordinal and size of the children of cells with these prefixes."""
        digits = np.arange(2**self.bits + 1, dtype=np.int32).reshape(1, 1, 1, -1)
        prefix = (parents << self.bits) + digits
        edges = self.key.lowest(prefix << self.later_bits)
        return prefix[..., :-1], edges[..., :-1], edges[..., 1:] - edges[..., :-1]

    def slots(self, prefix: Array) -> tuple[list[Array], list[Array]]:
        """For each table, the slots of the cells with these prefixes, and the mass in them."""
        slots = [prefix[0].view(np.uint32) % table.shape[-1] for table in self.tables[:2]]
        slots += slots[1:]  # The tables of the two hash bits have the same slots.
        return slots, list(map(look_up, self.tables, slots))


class Cells(NamedTuple):
    """Bins, parts or leaves."""

    prefix: Array  # The leading digits that a cell's keys share.
    lowest: Array  # The ordinal of its lowest score.
    size: Array  # How many floats it spans, or 0 if it is not in use.
    mass: Array  # The weight of each class's rows.
    above: Array  # The same in all higher cells.
    imbalance: Array  # The mass with a hash bit of 0, less that with 1, over their sum.
    order_bias: Array  # Twice the chance that a positive here is above a negative here, less 1.

    @classmethod
    def adjoining(
        cls, geometry: tuple[Array, Array, Array], mass: Array, imbalance: Array, totals: Array
    ) -> Self:
        """Makes cells that lie side by side, and estimates their order bias from their neighbours.

        Suppose that the log odds of a positive rise evenly by s across a cell. Of a positive and a
        negative at places u and v in [0, 1], the higher is then the positive with a chance of about
        1/2 + s |u - v| / 4. The mean of |u - v| is 1/3, so the order bias is s / 6. The neighbours
        lie two cells apart, so if their odds are a and b, then (b - a) / (b + a) = tanh(s), which
        is close to s and stays finite. Pairs that tie have no order, so the bias shrinks with them.
        """
        below, beyond = _neighbours(ratio(mass, totals))
        up, down = beyond[1:] * below[:1], below[1:] * beyond[:1]
        bias = ratio(up - down, up + down) / 6 * (1 - (imbalance[:1] * imbalance[1:]) ** 2)
        return cls(*geometry, mass, sum_after(mass), imbalance, bias)

    def without_empty(self) -> Self:
        """On the host, the cells that have rows, and that of +inf, where every curve starts.

        A label with fewer of them than another is padded with copies of one of its empty cells.
        """
        is_kept = self.mass.any(0) | (self.lowest + self.size > INFINITY)[0] & (self.size[0] > 0)
        index = indexing.in_rows(is_kept.nonzero()[1], is_kept.sum(1), is_kept.argmin(1)[:, None])
        return jax.tree.map(lambda field: look_up(field, index), self)


class DividedGrid(Grid):
    """A grid whose table 0 counts bins, and whose other tables show where rows lie inside them."""

    key: MonotoneKey
    needs_unit_interval: ClassVar[bool] = False

    @abc.abstractmethod
    def by_hash_bit(self, table: Array) -> tuple[Array, Array]:
        """From table 0, the mass in each bin of the rows with a hash bit of 0, and of 1."""

    @abc.abstractmethod
    def digits(self, tables: Tables) -> list[Digit]:
        """The digits by which a bin is divided, and then its children."""

    def may_be_ties(self, by_hash_bit: list[Array], is_divided: Array) -> Array:
        """Whether all the rows of some bins could have one score, as far as their hash bits say.

        Format v1 has no hash bits, and goes by whether the estimate divided the bin.
        """
        return (by_hash_bit[0] == 0) | (by_hash_bit[1] == 0)

    def read[T](self, tables: Tables, split: Split, reader: TallyReader[T], padded: bool) -> T:
        bins, is_heavy = self._bins(tables)

        def divided(digits: list[Digit]) -> Cells:
            return _divided(bins, digits, is_heavy, split)

        def of(cells: Cells) -> T:
            # With `CERTAIN`, a user's threshold moves to the edge of a cell, even an empty one.
            if namespace(cells.mass) is np and split is not Split.CERTAIN and not padded:
                cells = cells.without_empty()
            return reader(self._as_tally(cells, tables, split))

        if not padded:
            return if_needed(is_heavy, lambda: of(divided(self.digits(tables))), lambda: of(bins))
        digits = self.digits(tables)
        spare = sum(digit.num_divided << digit.bits for digit in digits)
        pad = functools.partial(indexing.pad, before=0, after=spare)
        return of(if_needed(is_heavy, lambda: divided(digits), lambda: jax.tree.map(pad, bins)))

    def _bins(self, tables: Tables) -> tuple[Cells, Array]:
        """The bins, and whether each label has one that is heavy enough to need dividing."""
        (zeros, ones), edges = self.by_hash_bit(tables(0)), self.key.edges
        mass = zeros + ones
        geometry = np.arange(len(edges) - 1, dtype=np.int32), edges[:-1], np.diff(edges)
        to_shape = functools.partial(namespace(mass).broadcast_to, shape=mass[:1].shape)
        geometry, totals = jax.tree.map(to_shape, opaque(geometry, mass)), _total(mass)
        is_heavy = ratio(mass.max(-1, keepdims=True), totals).max(0, keepdims=True) > _LIGHT
        return Cells.adjoining(geometry, mass, ratio(zeros - ones, mass), totals), is_heavy

    def _as_tally(self, cells: Cells, tables: Tables, split: Split) -> Tally:
        lowest = namespace(cells.size).where(cells.size > 0, cells.lowest, -INFINITY)[0]
        ends = from_ordinal(lowest), from_ordinal(lowest + (cells.size[0] - 1).clip(0))
        (n, p), above = cells.mass, (cells.above[1], cells.above[0])
        if split is not Split.ESTIMATE:
            bias = split.order_bias * (cells.size[0] != 1).astype(np.float32)
            return Tally(p, n, *ends, order_bias=bias, above=above)

        def locate_ties(*ties: Array) -> tuple[Array, Array, Array]:
            return _locate_ties(self.digits(tables), *ties)

        imbalances = cells.imbalance[1], cells.imbalance[0]
        return Tally(p, n, *ends, imbalances, cells.order_bias[0], above, locate_ties)


def _divided(cells: Cells, digits: list[Digit], is_wanted: Array, split: Split) -> Cells:
    """The bins, parts and leaves in one array. A cell that was divided is there, but is empty."""
    levels, totals = [], _total(cells.mass)
    for digit in digits:
        parents, cells = _divide(cells, digit, totals, is_wanted, split)
        levels.append(parents)
    return jax.tree.map(lambda *x: namespace(totals).concatenate(x, -1), *levels, cells)


def _highest_priority(cells: Cells, totals: Array, number: int) -> Array:
    """The indices of the cells whose inner order matters most. A single float has none.

    With p and n a cell's shares of the two classes, the terms are what that order can add to the
    ROC AUC, to the average precision, and to the square of the TPR or the FPR. A rate may be ten
    times as far off as an area, so those squares count 1 / 100.
    """
    (n, p), reached = ratio(cells.mass, totals), cells.above + cells.mass
    priority = p * n + p * ratio(cells.mass[0], reached[0] + reached[1]) + (p**2 + n**2) / 100
    return indexing.top_indices(namespace(priority).where(cells.size[0] > 1, priority, 0), number)


def _divide(
    cells: Cells, digit: Digit, totals: Array, is_wanted: Array, split: Split
) -> tuple[Cells, Cells]:
    """One level of division: the cells, less those that it divides, and the children of those."""
    xp, chosen = namespace(totals), _highest_priority(cells, totals, digit.num_divided)[..., None]
    parent = jax.tree.map(lambda x: look_up(x, chosen), cells)
    totals, (prefix, lowest, size) = totals[..., None], digit.children(parent.prefix)

    # A child holds no more than its parent does, and no more than any of its slots.
    slots, counts = digit.slots(prefix)
    upper_bound = xp.where(size > 0, xp.minimum(counts[0], parent.mass), 0)
    if digit.has_hash_bits:
        zeros = xp.minimum(counts[1], parent.mass * (1 + parent.imbalance) / 2)
        ones = xp.minimum(counts[2], parent.mass * (1 - parent.imbalance) / 2)
        upper_bound = xp.minimum(upper_bound, zeros + ones)

    if split is Split.ESTIMATE:
        last = cells.size.shape[-1] - 1
        below, beyond = (look_up(cells.mass, (chosen + i).clip(0, last)) for i in (-1, 1))
        room = xp.where(size > 0, _room_for_a_tie(counts, parent.imbalance), 0)
        mass, is_shared, is_tie = _estimate(parent, digit, slots, room, upper_bound, totals)
        uneven = _unevenness(parent, below, beyond)
        is_divided = is_shared & (is_tie | _is_clearer(parent.mass, upper_bound, uneven, totals))
    elif split is Split.CERTAIN:
        # If the bounds add up to the parent's mass, each child must hold exactly its bound. The
        # allowance for rounding stays under one row, however large the mass.
        excess = xp.abs(_total(upper_bound) - parent.mass)
        adds_up = excess <= (_SUM_ERROR * parent.mass).clip(max=0.5)
        mass, is_divided = upper_bound, adds_up[:1] & adds_up[1:]
    else:
        mass, is_divided = _packed(parent.mass, upper_bound, split), parent.size > 1
    is_divided &= is_wanted[..., None] & (parent.size > 1) & (_both(parent.mass) > 0)
    mass, size = xp.where(is_divided, mass, 0), xp.where(is_divided, size, 0)

    if digit.has_hash_bits:
        imbalance = ratio(zeros - ones, xp.maximum(mass, xp.abs(zeros - ones)))
    else:
        imbalance = _imbalance_of_leaves(mass, parent)
    imbalance = xp.where(size == 1, 1, imbalance)
    children = Cells.adjoining((prefix, lowest, size), mass, imbalance, totals)
    children = children._replace(above=children.above + parent.above)
    is_gone = put(xp.zeros_like(cells.size, bool), chosen[None, ..., 0], is_divided[..., 0])
    mass, size = (xp.where(is_gone, 0, x) for x in (cells.mass, cells.size))
    children = jax.tree.map(lambda x: x.reshape(*x.shape[:2], -1), children)
    return cells._replace(mass=mass, size=size), children


def _estimate(
    parent: Cells, digit: Digit, slots: list[Array], room: Array, upper_bound: Array, totals: Array
) -> tuple[Array, Array, Array]:
    """The children's likely masses, whether any were found, and whether the parent is a tie.

    If all the parent's rows seem to have one score, they go to the one child whose slots are large
    enough to hold them. If several fit equally well, the parent stays whole: put in too low a
    child, the whole tie would fall below a threshold that it reaches. Otherwise the children share
    the mass by how far their bounds stand above the background of other rows.
    """
    xp, likely = namespace(upper_bound), upper_bound
    first, last, misfit = _best_fit(parent.mass, room, is_leaf=not digit.later_bits)
    is_tie = has_one_hash_bit(parent.mass, parent.imbalance) & (misfit < digit.most_misfit)
    as_tie = xp.where(indexing.positions(room) == first, parent.mass, 0)
    if digit.has_hash_bits:
        # Take off each slot what the other chosen cells probably put there. Cells that share slots
        # in one table seldom do in the other, so these first guesses are fairly good. They are more
        # often too high than too low, so the table that leaves more decides.
        guess = xp.where(is_tie, as_tie, _above_background(upper_bound, parent.mass))
        pairs = zip([digit.tables[0], digit.tables[1] + digit.tables[2]], slots, strict=False)
        left = (look_up(table - sum_at(guess, at, table.shape[-1]), at) for table, at in pairs)
        likely = (guess + xp.maximum(*left)).clip(0, upper_bound)
        # If that took off too much, the rest goes back in proportion to the room under each bound.
        lacking, spare = (parent.mass - _total(likely)).clip(0), upper_bound - likely
        likely += spare * ratio(lacking, _total(spare)).clip(max=1)

    # A child that stands above the background by less than the background itself could be a mere
    # fluctuation of it. Such children are dropped, if the others can hold the mass.
    pooled, own = (_both(ratio(x, totals)) for x in (likely, parent.mass))
    clear = xp.where(pooled * _WITH_SLACK > 2 * _background(pooled, own), likely, 0)
    likely = xp.where(_total(clear) >= _TIE_SHARE * parent.mass, clear, likely)
    shape = _above_background(likely, parent.mass)
    is_shared = (_total(shape) > 0) | (parent.mass == 0)
    mass = xp.where(is_tie, as_tie, parent.mass * ratio(shape, _total(shape)))
    return mass, xp.where(is_tie, first == last, is_shared[:1] & is_shared[1:]), is_tie


def _above_background(heights: Array, mass: Array) -> Array:
    return (heights - _background(heights, mass)).clip(0)


def _background(heights: Array, mass: Array) -> Array:
    """The flat level to take off `heights`, so that what stays above 0 adds up to `mass`.

    Heights of 5, 3 and 1 with a mass of 4 give a level of 2, which leaves 3, 1 and 0. This is
    Michelot's (1986) projection on a simplex. Each round drops the children that lie under the
    level so far. A third round changes no measured error.
    """
    level = namespace(mass).zeros_like(mass)
    for _ in range(2):
        over = (heights - level).clip(0)
        level = (level + ratio(_total(over) - mass, _total(namespace(over).sign(over)))).clip(0)
    return level


def _unevenness(cell: Cells, below: Array, beyond: Array) -> Array:
    """The share of a cell that could be misplaced if it stays whole, with its rows spread evenly.

    A smooth density would give it the geometric mean of its neighbours' masses, so any difference
    from that is uneven. So is a slope: it moves an eighth of the gap between the neighbours across
    the middle. A cell of k equal lumps is uneven by about 1 / √k, as is its hash imbalance.
    """
    xp, mass = namespace(below), cell.mass
    uneven = xp.abs(mass - below**0.5 * beyond**0.5) + xp.abs(beyond - below) / 8
    return xp.maximum(ratio(uneven.clip(0, mass), mass), xp.abs(cell.imbalance))


def _is_clearer(mass: Array, upper_bound: Array, uneven: Array, totals: Array) -> Array:
    """Whether other rows fill less of the bounds than an even spread could misplace."""
    own, seen = mass * _WITH_SLACK, _total(upper_bound)
    gain = _both(ratio(own - (1 - uneven) * seen, totals))
    # Classes count by the slots that they occupy, so that a few positives cannot decide alone.
    occupied = _total(namespace(mass).sign(upper_bound))
    return (gain >= 0) & (_both(occupied * ratio(own, seen)) >= _LEAST_OWN_SHARE * _both(occupied))


def _packed(mass: Array, upper_bound: Array, split: Split) -> Array:
    """One class in the lowest children that can hold it, and the other class in the highest.

    If the parent was itself packed, its mass may not all fit. The last child to fill takes the
    rest.
    """
    xp, child = namespace(mass), np.arange(upper_bound.shape[-1])
    goes_low = np.array([split is Split.BEST, split is Split.WORST]).reshape(2, 1, 1, 1)
    left = (mass - xp.where(goes_low, sum_before(upper_bound), sum_after(upper_bound))).clip(0)
    return xp.where(child == np.where(goes_low, child[-1], 0), left, xp.minimum(left, upper_bound))


def has_one_hash_bit(mass: Array, imbalance: Array) -> Array:
    """Whether nearly all the rows of a cell have the same hash bit, as the rows of a tie do."""
    return _agreement(mass, imbalance) >= _TIE_SHARE


def _agreement(mass: Array, imbalance: Array) -> Array:
    """How nearly the rows of both classes have the same hash bit: 1 for a tie, and down to 0."""
    xp = namespace(mass)
    imbalance = xp.where(mass > 0, imbalance, imbalance[::-1])
    return (xp.minimum(*(imbalance * xp.sign(imbalance[:1])))[None]).clip(0)


def _imbalance_of_leaves(mass: Array, parent: Cells) -> Array:
    """Stands in for the hash imbalance of leaves, whose table has no hash bits.

    A leaf is taken for a tie as far as it outweighs its neighbours. If it has both classes, the tie
    can be no heavier than the rows of its parent that share a hash bit.
    """
    xp, (below, beyond) = namespace(mass), _neighbours(mass)
    alone = ratio((mass - below - beyond).clip(0), mass)
    most = (ratio(parent.mass * (1 + _agreement(parent.mass, parent.imbalance)), mass) - 1).clip(0)
    return xp.where((mass[:1] > 0) & (mass[1:] > 0), xp.minimum(alone, most), alone)


def _room_for_a_tie(counts: list[Array], imbalance: Array) -> Array:
    """From each child's slots, the most that it can hold of the hash bit that its parent has."""
    xp, (room, *by_hash_bit) = namespace(imbalance), counts
    return xp.minimum(room, xp.where(imbalance < 0, *by_hash_bit[::-1])) if by_hash_bit else room


def _best_fit(mass: Array, room: Array, *, is_leaf: bool) -> tuple[Array, Array, Array]:
    """The lowest and highest of the children that hold `mass` with least to spare, and that misfit.

    The misfit is 0 if a child's room equals the mass, and infinite if no child has room. Leaves
    have one table only, where a slot is often shared. So there, all imperfect fits count as equal.
    """
    xp = namespace(mass)
    spare, fits = ratio(xp.abs(room - mass), xp.maximum(room, mass)), room >= _TIE_SHARE * mass
    # A class that the cell lacks counts for so little that it only decides between equal fits
    # of parts. For leaves, any misfit within the roundings of both classes is a perfect fit.
    misfit = _both(xp.where(mass > 0, spare, _SUM_ERROR * spare))
    misfit = (misfit > 4 * _SUM_ERROR).astype(np.float32) if is_leaf else misfit
    misfit = xp.where(fits[:1] & fits[1:], misfit, np.inf)
    least = misfit.min(-1, keepdims=True)
    is_best = misfit == least
    return indexing.first_true(is_best)[..., None], indexing.last_true(is_best)[..., None], least


def _locate_ties(
    digits: list[Digit], lowest: Array, highest: Array, mass: Array, imbalance: Array
) -> tuple[Array, Array, Array]:
    """A `TieLocator`. It narrows each tie to the children that fit it best, one digit at a time."""
    xp, mass, imbalance = namespace(mass), mass[..., None], imbalance[..., None]
    low, high = (ordinal(end)[None, ..., None] for end in (lowest, highest))
    is_tie = low <= high
    for digit in digits:
        parent, last = (digit.key(end) >> digit.bits + digit.later_bits for end in (low, high))
        prefix, start, size = digit.children(parent)
        overlaps = (size > 0) & (start <= high) & (start + size > low)
        room = xp.where(overlaps, _room_for_a_tie(digit.slots(prefix)[1], imbalance), 0)
        first, final, misfit = _best_fit(mass, room, is_leaf=not digit.later_bits)
        fits = misfit < np.inf
        # There is nothing to find if the range is still wider than a parent, or is one child.
        is_search = (parent == last) & (overlaps.sum(-1, keepdims=True) > 1)
        low = xp.where(is_search & fits, xp.take_along_axis(start, first, -1), low)
        high = xp.where(is_search & fits, xp.take_along_axis(start + size - 1, final, -1), high)
        is_tie &= fits | ~is_search
    return from_ordinal(low[0, ..., 0]), from_ordinal(high[0, ..., 0]), is_tie[0, ..., 0]


def _neighbours(values: Array) -> tuple[Array, Array]:
    """The entries below and above each one, along the last axis, and 0 past either end."""
    zero = namespace(values).zeros_like(values[..., :1])
    padded = namespace(values).concatenate([zero, values, zero], -1)
    return padded[..., :-2], padded[..., 2:]


def _both(values: Array) -> Array:
    """The sum over the two classes."""
    return values[:1] + values[1:]


def _total(values: Array) -> Array:
    return values.sum(-1, keepdims=True)
