"""The search for nodes whose float32 mends the model, on inputs that it has not seen too.

It keeps whatever comes near float16's limits, in whole patterns and in every layer alike. Only
then does it emulate: to add what lacks digits, until the error is near the least that the model
can reach, and to drop again what costs time and does not help.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Final

from mspy.checking.metrics import FLOAT16_LEAST_NORMAL, FLOAT16_MAX
from mspy.checking.nodes.survey import Entry
from mspy.porting.keeping.patterns import Patterns, neighbours, producers, reach, users
from mspy.primitives.nn.softmax import AlongAxis
from mspy.support.progress import track

_MARGIN: Final = 16  # Other inputs may give values this many times larger, or smaller.
_PRODUCT_MARGIN: Final = 2
_NOTABLE_ERROR: Final = 0.005  # Ten times what rounding to float16 does.
_NEGLIGIBLE: Final = 0.1  # A share of the allowance that is not worth one more node.
_SLACK: Final = 1.5  # How much more error than the least is near enough.
_ROOMY: Final = 0.5  # A share that is not worth a costly product.
_NARROW: Final = 0.9  # A share that the next input would likely push over the mark.

Kept = frozenset[Entry]


class Search:
    def __init__(
        self,
        entries: Sequence[Entry],
        trial: Callable[[list[str], float], float],
        barred: Iterable[Entry] = (),
        costly_products: bool = True,
    ) -> None:
        """`trial` emulates with some nodes kept, and gives the share of the allowance used.

        It may stop once that is above its second argument.
        The `barred` nodes have no float32 kernel. Products are costly off the cube.
        """
        self._entries, self._patterns = entries, Patterns(entries)
        self._trial = trial
        self._shares: dict[tuple[str, ...], tuple[float, bool]] = {}  # And whether it is final.
        self._barred = _units(barred).union(barred)
        self._everything = _units(entries) - self._barred
        self._cube = frozenset(entry for entry in entries if entry.on_cube)
        masks = _masks(entries)
        self._strained = _units(e for e in entries if e not in masks and _is_strained(e, masks))
        self._seeds = self._grown(self._strained - self._cube)
        full = _units(filter(_is_full, entries)) - self._barred
        if full and (not costly_products or self._needs(full)):
            self._seeds |= full

    def _needs(self, products: Kept) -> bool:
        """Whether the model lacks room without these, and gains some with them."""
        rest = self._everything - self._cube
        without = self._share(rest)
        return without >= _NARROW or (
            without > _ROOMY and _SLACK * self._share(rest | products) < without
        )

    def reachable(self) -> list[str] | None:
        """A large set that passes, or None if even keeping all does not."""
        for kept in self._everything - self._cube | self._seeds, self._everything:
            if self._share(kept) < (1 if kept == self._everything else _NARROW):
                return self._names(kept)
        kept = self._everything - self._cube | self._seeds
        return self._names(kept) if self._share(kept) < 1 else None

    def smallest(self) -> list[str]:
        """A set that does nearly as well as `reachable`, which must have found one."""
        least = self._share(self._everything - self._cube | self._seeds)
        goal = max(_SLACK * least, _NEGLIGIBLE)
        if least >= _NARROW:  # Products must be kept too, and each of them is costly.
            least = min(least, self._share(self._everything))
            goal = max(_SLACK * least, _ROOMY)
        goal = min(goal, (1 + least) / 2)
        kept = next(kept for kept in self._candidates() if self._share(kept, goal) <= goal)
        products = kept & self._cube - self._seeds
        kept = self._pruned(kept, self._patterns.roles(products), goal)
        added = kept - self._seeds - self._cube
        kept = self._pruned(kept, [_units(group) for group in _groups(added, self._patterns)], goal)
        return self._names(self._pruned(kept, self._patterns.roles(kept & added), goal))

    def _share(self, kept: Kept, lost: float = math.inf) -> float:
        """Above `lost` it may be too low."""
        names = tuple(self._names(kept))
        share, final = self._shares.get(names, (0.0, False))
        if not final and share <= lost:
            share = self._trial(list(names), lost)
            self._shares[names] = share, share <= lost
        return share

    def _grown(self, entries: Iterable[Entry]) -> Kept:
        """With the rest of each pattern, and the same in the other layers."""
        patterns, kept = self._patterns, _units(entries)
        return _units(patterns.whole(patterns.twins(patterns.whole(kept)))) - self._cube

    def _candidates(self) -> Iterator[Kept]:
        """Ever larger sets."""
        yield self._seeds
        near = set(self._strained) | set(filter(_is_noisy, self._entries))
        for _ in range(3):
            near |= neighbours(near, producers) | neighbours(near, users)
            yield self._seeds | self._grown(near)
        yield self._everything - self._cube | self._seeds
        yield self._everything - self._cube | self._seeds | _units(near)
        yield self._everything

    def _pruned(self, kept: Kept, parts: Sequence[Collection[Entry]], goal: float) -> Kept:
        """Drop each part that the goal is met without, trying many at once while that works."""
        parts, stride, done = [_units(part) for part in parts], 1, 0
        for position in track(range(len(parts)), f"trying without each of {len(parts)} parts"):
            while position == done:
                rest = kept.difference(*parts[done : done + stride])
                if self._share(rest, goal) <= goal:
                    kept, done, stride = rest, done + stride, stride * 2
                elif stride == 1:
                    done += 1
                else:
                    stride = max(stride // 4, 1)
        return kept

    def _names(self, kept: Kept) -> list[str]:
        """These nodes, and those between them, which must not round either."""
        kept -= self._barred
        after, before = reach(kept, users), reach(kept, producers)
        passing = [entry for entry in self._entries if entry.passes_on]
        firsts, lasts = (
            {e for e in passing if e.reads_input},
            {e for e in passing if e.gives_output},
        )
        from_inputs, to_outputs = firsts | reach(firsts, users), lasts | reach(lasts, producers)
        between = after & (before | to_outputs) | before & from_inputs
        beside = {e for e in after | before if e.is_wide and (e in between or _is_near_limits(e))}
        ordered = sorted(kept | beside - self._barred, key=lambda entry: entry.position)
        return list(dict.fromkeys(entry.node.name for entry in ordered))


def _units(entries: Iterable[Entry]) -> Kept:
    """Nodes that one kernel computes are kept together."""
    return frozenset(member for entry in entries for member in entry.unit)


def _is_near_limits(entry: Entry) -> bool:
    size = entry.reading.magnitude or 1
    return not FLOAT16_LEAST_NORMAL * _MARGIN <= size <= FLOAT16_MAX / _MARGIN


def _is_full(entry: Entry) -> bool:
    """Whether it is a product with next to no room."""
    return entry.on_cube and entry.largest * _PRODUCT_MARGIN > FLOAT16_MAX


def _is_strained(entry: Entry, masks: Collection[Entry]) -> bool:
    """Whether it reads or gives values that float16 cannot hold, or barely."""
    reading = entry.reading
    if any(map(_is_near_limits, {entry, *entry.producers}.difference(masks))):
        return True
    lost = reading.underflowed and (reading.own_error or 0) > _NOTABLE_ERROR
    large = reading.overflowed or reading.largest_input[0] * _MARGIN > FLOAT16_MAX
    return bool(lost or (large and not any(x in masks for x in entry.producers)))


def _is_noisy(entry: Entry) -> bool:
    reading = entry.reading
    grown = (reading.error_in_range or 0) > max(_NOTABLE_ERROR, 3 * reading.inputs_error)
    return grown or (reading.own_error or 0) > _NOTABLE_ERROR


def _masks(entries: Sequence[Entry]) -> set[Entry]:
    """Nodes whose only large values are negative and end in a softmax, which takes any as well."""
    limit, found = FLOAT16_MAX / _MARGIN, set[Entry]()
    for entry in reversed(entries):
        low, high = entry.reading.low or 0, entry.reading.high or 0
        ends = all(user in found or isinstance(user.node.op, AlongAxis) for user in entry.users)
        if low < -limit < high < limit and ends and not entry.gives_output:
            found.add(entry)
    return found


def _groups(kept: Kept, patterns: Patterns) -> list[set[Entry]]:
    """The connected parts of the set, each joined with those like it.

    A value stays float32 only within one part, so a node may be useless to drop by itself.
    """
    left, groups = set(kept), []
    while left:
        group = frontier = {min(left, key=lambda entry: entry.position)}
        while frontier:
            left -= frontier
            near = neighbours(frontier, producers) | neighbours(frontier, users)
            frontier = left & (near | patterns.twins(frontier))
            group = group | frontier
        groups.append(group)
    return groups
