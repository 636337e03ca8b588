"""Dynamic programming: variables with at most two neighbours are folded into them."""

import heapq
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mspy.ir import Array
from mspy.parallel.search._min_plus import min_plus
from mspy.parallel.search.problem import Choice, Memo, Pair, Problem


def _through(own: Array, table: Array) -> Array:
    result: Array = (own[:, None] + table).min(0)
    return result


def _row(table: Array, state: int) -> Array:
    result: Array = table[state]
    return result


def _free_rows(table: Array) -> Array:
    return np.asarray(~table.any(1))


class _Eliminated(NamedTuple):
    variable: int
    own: Array
    tables: dict[int, Array]  # To each neighbour that it had then, with its own states as rows.
    state: int | None  # If that does not depend on the neighbours.


class Elimination:
    """Shrinks a problem to a `core`, which is empty if the graph is series-parallel."""

    def __init__(self, problem: Problem, deadline: float) -> None:
        self._memo = Memo()
        self._own = list(problem.own)
        self._tables: list[dict[int, Array]] = [{} for _ in problem.own]
        self._done: dict[int, _Eliminated] = {}
        self.offset = 0.0  # What the eliminated variables add to any choice for the core.
        for (u, v), table in problem.edges.items():
            self._connect(u, v, table)
        for variable in range(len(self._own)):
            if (state := self._unbeatable_state(variable)) is not None:
                self._fix(variable, state)
        self._eliminate_all(deadline)
        self._left = [v for v in range(len(self._own)) if v not in self._done]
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
        choice = [0] * len(self._own)
        for variable, state in zip(self._left, core_choice, strict=True):
            choice[variable] = state
        for variable, own, tables, fixed in reversed(self._done.values()):
            costs = sum((table[:, choice[other]] for other, table in tables.items()), own)
            choice[variable] = int(costs.argmin()) if fixed is None else fixed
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

        for variable, own, tables, fixed in reversed(self._done.values()):
            states[variable] = own - own.min()
            for near, table in tables.items() if fixed is None else ():
                inner = own[:, None] + table
                far = next((other for other in tables if other != near), None)
                if far is None:
                    excess = inner + _less(states[near], inner.min(0))
                else:
                    best = self._memo(min_plus, self._memo(np.transpose, table), own, tables[far])
                    outer = _less(between(near, far), best)
                    excess = inner + min_plus(tables[far], np.zeros(outer.shape[1]), outer.T)
                pairs[min(variable, near), max(variable, near)] = (
                    excess if variable < near else excess.T
                )
                states[variable] = excess.min(1)
        return [states[variable] for variable in range(len(self._own))], pairs

    def _connect(self, u: int, v: int, table: Array) -> None:
        if v in self._tables[u]:
            table = self._memo(np.add, self._tables[u][v], table)
        self._tables[u][v], self._tables[v][u] = table, self._memo(np.transpose, table)

    def _charge(self, variable: int, costs: Array) -> None:
        self._own[variable] = self._memo(np.add, self._own[variable], costs)

    def _unbeatable_state(self, variable: int) -> int | None:
        """The only state, or a cheapest one that costs no neighbour anything."""
        own, tables = self._own[variable], self._tables[variable]
        if len(own) == 1 or len(tables) <= 2:
            return 0 if len(own) == 1 else None
        free = own == own.min()
        for table in tables.values():
            free &= self._memo(_free_rows, table)
        return int(free.argmax()) if free.any() else None

    def _detach(self, variable: int, state: int | None) -> _Eliminated:
        record = _Eliminated(variable, self._own[variable], self._tables[variable], state)
        for other in record.tables:
            del self._tables[other][variable]
        self._done[variable] = record
        return record

    def _fix(self, variable: int, state: int) -> None:
        _, own, tables, _ = self._detach(variable, state)
        self.offset += float(own[state])
        for other, table in tables.items():
            self._charge(other, self._memo(_row, table, state))

    def _priority(self, variable: int) -> tuple[int, int, int]:
        tables = self._tables[variable]
        size = math.prod(t.shape[1] for t in tables.values()) if len(tables) <= 2 else 0
        return len(tables), size, variable

    def _eliminate_all(self, deadline: float) -> None:
        queue = sorted(self._priority(v) for v in range(len(self._own)) if v not in self._done)
        while queue:
            degree, _, variable = entry = heapq.heappop(queue)
            if degree > 2 or (degree == 2 and time.monotonic() > deadline):
                return
            if variable in self._done or entry != self._priority(variable):
                continue
            _, own, tables, _ = self._detach(variable, None)
            match sorted(tables):
                case []:
                    self.offset += float(own.min())
                case [u]:
                    self._charge(u, self._memo(_through, own, tables[u]))
                case [u, v]:
                    left = self._memo(np.transpose, tables[u])
                    self._connect(u, v, self._memo(min_plus, left, own, tables[v]))
            for other in tables:
                heapq.heappush(queue, self._priority(other))


def _less(total: Array, part: Array) -> Array:
    """The difference, where what is forbidden stays so."""
    return np.subtract(total, part, out=np.full_like(total, math.inf), where=np.isfinite(part))
