"""Minimises a sum of pairwise costs over discrete variables, by variable elimination.

This dynamic programme is exact, and linear in the number of variables when the graph is narrow,
as neural networks are. Where a table would grow too large, a variable is fixed at its fallback.
"""

import heapq
import math
from collections.abc import Sequence
from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

Table: TypeAlias = NDArray[np.float64]
Scope: TypeAlias = tuple[int, ...]  # Variables, in ascending order: one for each axis of a table.

MAX_TABLE: Final = 2**16
_FEW: Final = 16


class Problem:
    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._fallbacks: list[int] = []
        self._scopes: list[set[Scope]] = []
        self._tables: dict[Scope, Table] = {}

    def variable(self, costs: Sequence[float], fallback: int = 0) -> int:
        """Add a variable with a cost for each of its choices.

        The fallbacks of all variables must go with any choice of their neighbours.
        """
        variable = len(self._sizes)
        self._sizes.append(len(costs))
        self._fallbacks.append(fallback)
        self._scopes.append(set())
        self.add((variable,), costs)
        return variable

    def add(self, variables: Scope, costs: Sequence[float] | Sequence[Sequence[float]]) -> None:
        """Add a cost that has one axis for each of these distinct variables."""
        table = np.array(costs, np.float64).transpose(np.argsort(variables))
        scope = tuple(sorted(v for v in variables if self._sizes[v] > 1))
        self._insert(scope, table.reshape([self._sizes[v] for v in scope]))

    def solve(self) -> list[int]:
        """The choice of each variable. Ties go to the earlier choice. The problem is used up."""
        choices = [0] * len(self._sizes)
        decisions: list[tuple[int, Scope, NDArray[np.intp]]] = []
        queue = [(self._width(v), v) for v in range(len(choices)) if self._scopes[v]]
        heapq.heapify(queue)
        while queue:
            width, variable = heapq.heappop(queue)
            if not self._scopes[variable]:
                continue
            if (actual := self._width(variable)) > width:
                heapq.heappush(queue, (actual, variable))
                continue
            neighbours = self._neighbourhood(variable)
            if actual > MAX_TABLE:
                hub = max(neighbours, key=lambda v: len(self._scopes[v]))
                choices[hub] = self._fallbacks[hub]
                neighbours = self._neighbourhood(hub)
                self._fix(hub)
            else:
                decisions.append(self._eliminate(variable, neighbours))
            for other in neighbours:
                # A hub's width is costly to find, so it waits until its turn comes.
                if 0 < len(self._scopes[other]) <= _FEW:
                    heapq.heappush(queue, (self._width(other), other))
            if self._scopes[variable]:
                heapq.heappush(queue, (0, variable))
        for variable, scope, best in reversed(decisions):
            choices[variable] = int(best[tuple(choices[v] for v in scope)])
        return choices

    def _insert(self, scope: Scope, table: Table) -> None:
        if scope in self._tables:
            self._tables[scope] = self._tables[scope] + table
        elif scope:
            self._tables[scope] = table
            for variable in scope:
                self._scopes[variable].add(scope)

    def _take(self, variable: int) -> list[tuple[Scope, Table]]:
        scopes = sorted(self._scopes[variable])
        for scope in scopes:
            for member in scope:
                self._scopes[member].remove(scope)
        return [(scope, self._tables.pop(scope)) for scope in scopes]

    def _neighbourhood(self, variable: int) -> Scope:
        return tuple(sorted({v for scope in self._scopes[variable] for v in scope}))

    def _width(self, variable: int) -> int:
        return math.prod(self._sizes[v] for v in self._neighbourhood(variable))

    def _eliminate(self, variable: int, joint: Scope) -> tuple[int, Scope, NDArray[np.intp]]:
        total: Table = np.zeros(())
        for scope, table in self._take(variable):
            total = total + table.reshape([self._sizes[v] if v in scope else 1 for v in joint])
        axis = joint.index(variable)
        rest = joint[:axis] + joint[axis + 1 :]
        self._insert(rest, np.asarray(total.min(axis)))
        return variable, rest, total.argmin(axis)

    def _fix(self, variable: int) -> None:
        for scope, table in self._take(variable):
            axis = scope.index(variable)
            fixed = np.asarray(table.take(self._fallbacks[variable], axis))
            self._insert(scope[:axis] + scope[axis + 1 :], fixed)
