"""The few input shapes that a model is compiled for, and padding a sample up to one of them."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from mspy.support.errors import InputError

Case: TypeAlias = dict[str, tuple[int, ...]]  # A shape for each input.
_Sizes: TypeAlias = tuple[int, ...]  # The dims of all inputs, in a row.


def choose_profiles(samples: Iterable[Case], most: int) -> list[Case]:
    """At most this many shapes that cover the samples with the least padded work, smallest first.

    The choice is the best there is where one dim varies. Where several do, it is the best of those
    that cut the samples into runs by one dim or by size.
    """
    listed = list(samples)
    ranks = {name: len(shape) for name, shape in listed[0].items()}
    for shapes in listed:
        if stray := next((name for name in ranks if len(shapes[name]) != ranks[name]), None):
            raise InputError(
                f"the samples give `{stray}` both {ranks[stray]} and {len(shapes[stray])} dims",
                hint="ATC compiles one rank for each input: give samples of that rank alone",
            )

    def shapes_of(sizes: _Sizes) -> Case:
        rest = iter(sizes)
        return {name: tuple(next(rest) for _ in range(rank)) for name, rank in ranks.items()}

    def work(sizes: _Sizes) -> int:
        return elements(shapes_of(sizes))

    counts = Counter(tuple(n for name in ranks for n in shapes[name]) for shapes in listed)
    varying = [k for k, column in enumerate(zip(*counts, strict=True)) if len(set(column)) > 1]
    by_work = sorted(counts, key=work)
    orders = [sorted(by_work, key=operator.itemgetter(k)) for k in varying]
    choices = [_best_runs(order, counts, work, most) for order in (*orders, by_work)]

    def total(profiles: Sequence[_Sizes]) -> int:
        least = (min(work(p) for p in profiles if _covers(p, s)) * n for s, n in counts.items())
        return sum(least)

    return [shapes_of(sizes) for sizes in sorted(set(min(choices, key=total)), key=work)]


def _best_runs(
    order: Sequence[_Sizes], counts: Mapping[_Sizes, int], work: Callable[[_Sizes], int], most: int
) -> list[_Sizes]:
    """Cut the shapes into runs, each of which is padded to its largest dims."""
    # For each number of shapes covered: by number of runs, the least work and its profiles.
    best: list[dict[int, tuple[int, list[_Sizes]]]] = [{0: (0, [])}]
    for end in range(1, len(order) + 1):
        found: dict[int, tuple[int, list[_Sizes]]] = {}
        cover, samples = order[end - 1], 0
        for start in range(end - 1, -1, -1):
            cover, samples = tuple(map(max, cover, order[start])), samples + counts[order[start]]
            cost = work(cover) * samples
            for runs, (before, profiles) in best[start].items():
                if runs < most and before + cost < found.get(runs + 1, (math.inf,))[0]:
                    found[runs + 1] = before + cost, [*profiles, cover]
        best.append(found)
    return min(best[-1].values())[1]


def elements(shapes: Case) -> int:
    return sum(map(math.prod, shapes.values()))


def _covers(profile: Sequence[int], sizes: Sequence[int]) -> bool:
    return len(profile) == len(sizes) and all(p >= n for p, n in zip(profile, sizes, strict=True))


def padded(
    given: Mapping[str, Any], profiles: Sequence[Case], fills: Mapping[str, int] | None = None
) -> dict[str, Any]:
    """At the end of each axis, up to the smallest profile that holds it. The usual fill is 0."""
    shapes = {name: np.shape(given[name]) for name in profiles[0] if name in given}
    fitting = [p for p in profiles if all(_covers(p[name], shapes[name]) for name in shapes)]
    if not fitting:
        text = ";".join(f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items())
        raise InputError(
            f'no profile holds a sample of the shapes "{text}"',
            hint="add a profile that is large enough, or leave the profiles to mspy",
        )
    profile, result = min(fitting, key=elements), dict(given)
    for name, shape in shapes.items():
        if shape != profile[name]:
            widths = [(0, size - n) for n, size in zip(shape, profile[name], strict=True)]
            result[name] = np.pad(given[name], widths, constant_values=(fills or {}).get(name, 0))
    return result
