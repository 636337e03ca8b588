"""Elimination that stays exact and pairwise, and leaves the rest to other methods."""

import heapq
import math
import operator
import time
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from mspy.ir import Array
from mspy.search._min_plus import min_plus
from mspy.search.problem import Choice, Memo, Pair, Problem

_SMALL_TABLE: Final = 2**12  # Up to here, trying every way is quicker than ruling some out.
_HUB: Final = 16  # Tables on one variable.


class _Eliminated(NamedTuple):
    own: Array
    tables: dict[int, Array]  # As they were then.
    state: int | None  # If that does not depend on the neighbours.


class PartialElimination:
    """Shrinks a problem to a `core`, which is empty if the graph is series-parallel.

    Variables may have thousands of states. Work on tables that are one object is done once.
    """

    def __init__(self, problem: Problem, deadline: float) -> None:
        self.offset = 0.0  # What the eliminated variables add to any choice for the others.
        self._memo = Memo()
        self._own = [np.asarray(costs, float) for costs in problem.own]
        # A variable's tables have its own states as rows, and are keyed by the other variable.
        self._tables: list[dict[int, Array]] = [{} for _ in self._own]
        self._done: dict[int, _Eliminated] = {}
        variables = range(len(self._own))
        for pair, table in problem.edges.items():
            self._insert(pair, table)
        for variable in variables:
            if (state := self._unbeatable_state(variable)) is not None:
                self._fix(variable, state)
        for variable, degree in self._in_turn():
            if degree > 2 or (degree == 2 and time.monotonic() > deadline):
                break
            self._eliminate(variable)
        self._left = [v for v in variables if v not in self._done]
        number = {variable: i for i, variable in enumerate(self._left)}
        self.core = Problem(
            [self._own[u] for u in self._left],
            {
                (number[u], number[v]): table
                for u in self._left
                for v, table in self._tables[u].items()
                if u < v
            },
        )

    def completed(self, core_choice: Choice) -> Choice:
        """The best choice for all variables that agrees with one for the core."""
        known = dict(zip(self._left, core_choice, strict=True))
        choice = [known.get(variable, 0) for variable in range(len(self._own))]
        for variable, (costs, tables, state) in reversed(self._done.items()):
            if state is None:
                for other, table in tables.items():
                    costs = costs + table[:, choice[other]]
                state = int(costs.argmin())
            choice[variable] = state
        return choice

    def excesses(
        self, core_states: Sequence[Array], core_pairs: dict[Pair, Array]
    ) -> tuple[list[Array], dict[Pair, Array]]:
        """The least that a choice with each state, or pair of states, costs beyond the bound.

        Given those for the core, this runs the elimination backward. Pairs with a variable that
        was simply fixed are left out.
        """
        states = dict(zip(self._left, core_states, strict=True))
        pairs = {(self._left[u], self._left[v]): table for (u, v), table in core_pairs.items()}

        def between(u: int, v: int) -> Array:
            return pairs[u, v] if u < v else pairs[v, u].T

        for variable, (own, tables, fixed) in reversed(self._done.items()):
            states[variable] = own - own.min()
            for near, table in tables.items() if fixed is None else ():
                inner = own[:, None] + table
                far = next((other for other in tables if other != near), None)
                if far is None:
                    excess = inner + _less(states[near], inner.min(0))
                else:
                    best = self._memo(_through, own, table, tables[far])
                    outer = _less(between(near, far), best)
                    excess = inner + min_plus(tables[far], np.zeros(outer.shape[1]), outer.T)
                pairs[min(variable, near), max(variable, near)] = (
                    excess if variable < near else excess.T
                )
                states[variable] = excess.min(1)
        return [states[variable] for variable in range(len(self._own))], pairs

    def _unbeatable_state(self, variable: int) -> int | None:
        """The only state, or a cheapest one that costs no neighbour anything."""
        own, tables = self._own[variable], self._tables[variable]
        if len(own) == 1 or len(tables) <= 2:
            return 0 if len(own) == 1 else None
        free = own == own.min()
        for table in tables.values():
            free &= self._memo(_free_rows, table)
        return int(free.argmax()) if free.any() else None

    def _degree_and_size(self, variable: int) -> tuple[int, int]:
        tables = self._tables[variable].values()
        return len(tables), math.prod([t.shape[1] for t in tables]) if len(tables) <= 2 else 0

    def _in_turn(self) -> Iterator[tuple[int, int]]:
        """The variable of least rank, and its degree, again and again. The caller removes it."""
        rank = self._degree_and_size
        queue = sorted((rank(v), v) for v in range(len(self._own)) if v not in self._done)
        while queue:
            queued, variable = heapq.heappop(queue)
            if variable in self._done:
                continue
            if (actual := rank(variable)) > queued:
                heapq.heappush(queue, (actual, variable))
                continue
            yield variable, actual[0]
            for other in self._done[variable].tables:
                if len(self._tables[other]) < _HUB:  # A hub waits.
                    heapq.heappush(queue, (rank(other), other))

    def _insert(self, scope: tuple[int, ...], table: Array) -> None:
        if not scope:
            self.offset += float(table)
        elif len(scope) == 1:
            self._own[scope[0]] = self._memo(np.add, self._own[scope[0]], table)
        else:
            u, v = scope
            if (earlier := self._tables[u].get(v)) is not None:
                table = self._memo(np.add, earlier, table)
            self._tables[u][v], self._tables[v][u] = table, self._memo(np.transpose, table)

    def _detach(self, variable: int, state: int | None) -> _Eliminated:
        for other in self._tables[variable]:
            del self._tables[other][variable]
        self._done[variable] = _Eliminated(self._own[variable], self._tables[variable], state)
        return self._done[variable]

    def _fix(self, variable: int, state: int) -> None:
        own, tables, _ = self._detach(variable, state)
        self.offset += float(own[state])
        for other, table in tables.items():
            self._insert((other,), self._memo(operator.getitem, table, state))

    def _eliminate(self, variable: int) -> None:
        own, tables, _ = self._detach(variable, None)
        near = tuple(sorted(tables))
        self._insert(near, self._memo(_through, own, *[tables[other] for other in near]))


def _through(own: Array, left: Array | None = None, right: Array | None = None) -> Array:
    """The least cost of a variable, for each state of the two neighbours or fewer that it has."""
    total = own if left is None else own[:, None] + left
    if left is not None and right is not None:
        if left.size * right.shape[1] > _SMALL_TABLE:
            return min_plus(left.T, own, right)
        total = total[:, :, None] + right[:, None]
    return np.asarray(total.min(0))


def _free_rows(table: Array) -> Array:
    return np.asarray(~table.any(1))


def _less(total: Array, part: Array) -> Array:
    """The difference, where what is forbidden stays so."""
    return np.subtract(total, part, out=np.full_like(total, math.inf), where=np.isfinite(part))
