"""Minimises a sum of costs over discrete variables, by folding each into its neighbours.

This dynamic programme is exact, and linear in the number of variables when the graph is narrow,
as neural networks are. It is for many variables of few states. Each holds a state, and a table is
always read at the states that its variables hold. The stub beside this file documents the rest.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY

from heapq import heapify, heappop, heappush

MAX_TABLE = 2**16

cdef enum:
    HUB = 16  # Tables on one variable.
    NUMBER_BITS = 32

cdef double WIDEST = 1e18


cdef double* new_costs(Py_ssize_t count) except NULL:
    cdef double* costs = <double*>PyMem_Malloc(count * sizeof(double))
    if costs == NULL:
        raise MemoryError
    return costs


@cython.final
cdef class Variable:
    cdef Py_ssize_t number, size, state, fallback
    cdef double* own
    cdef list tables  # Some may be spent. Once it is eliminated, they are those that it had then.
    cdef Py_ssize_t degree  # How many are not.
    cdef bint done, seen

    def __dealloc__(self):
        PyMem_Free(self.own)

    cdef list live_tables(self):
        cdef Table table
        if len(self.tables) > self.degree:
            self.tables = [table for table in self.tables if not table.spent]
        return self.tables

    cdef list neighbours(self):
        cdef list found = []
        cdef Table table
        cdef Variable other
        for table in self.live_tables():
            for other in table.scope:
                if other is not self and not other.seen:
                    other.seen = True
                    found.append(other)
        for other in found:
            other.seen = False
        return found

    cdef double width(self) except -1:
        """The entries of the one table that would hold all its costs."""
        return min(self.size * entries(self.neighbours()), WIDEST)

    cdef double take_best_state(self) except? -1:
        """Gives its cost, at the states that the neighbours hold."""
        cdef double cost, least = INFINITY
        cdef Py_ssize_t state, best = 0
        cdef Table table
        for state in range(self.size):
            self.state, cost = state, self.own[state]
            for table in self.tables:
                cost += table.entry()[0]
            if cost < least:
                least, best = cost, state
        self.state = best
        return least


@cython.final
cdef class Table:
    cdef list scope  # The variable of each axis.
    cdef double* costs
    cdef Py_ssize_t size
    cdef bint spent

    @staticmethod
    cdef Table over(list scope):
        cdef Table table = Table.__new__(Table)
        table.scope, table.size = scope, <Py_ssize_t>entries(scope)
        table.costs = new_costs(table.size)
        return table

    def __dealloc__(self):
        PyMem_Free(self.costs)

    cdef double* entry(self) except NULL:
        cdef Py_ssize_t index = 0
        cdef Variable variable
        for variable in self.scope:
            index = index * variable.size + variable.state
        return self.costs + index

    cdef void point_at(self, Py_ssize_t index) except *:
        """Give its variables the states of this entry."""
        cdef Variable variable
        cdef size_t rest = index
        for variable in reversed(self.scope):
            variable.state, rest = rest % <size_t>variable.size, rest // <size_t>variable.size

    cdef Table twin(self):
        """The live table over the same variables, if there is one."""
        cdef Variable variable, quietest = self.scope[0]
        cdef Table other
        for variable in self.scope:
            if variable.degree < quietest.degree:
                quietest = variable
        for other in quietest.live_tables():
            if len(other.scope) == len(self.scope) and holds_all(other.scope, self.scope):
                return other
        return None


cdef bint holds_all(list scope, list variables) except -1:
    for variable in variables:
        if variable not in scope:
            return False
    return True


cdef double entries(list scope) except -1:
    cdef double count = 1
    cdef Variable variable
    for variable in scope:
        count *= variable.size
    return count


cdef void insert(Table table) except *:
    cdef Py_ssize_t index
    cdef Variable variable
    cdef Table earlier
    if len(table.scope) == 1:
        variable = table.scope[0]
        for index in range(table.size):
            variable.own[index] += table.costs[index]
    elif table.scope and (earlier := table.twin()) is not None:
        for index in range(table.size):
            table.point_at(index)
            earlier.entry()[0] += table.costs[index]
    else:
        for variable in table.scope:
            variable.tables.append(table)
            variable.degree += 1


cdef void detach(Variable variable) except *:
    cdef Table table
    cdef Variable other
    variable.done = True
    for table in variable.live_tables():
        table.spent = True
        for other in table.scope:
            other.degree -= 1


cdef void eliminate(Variable variable, list near) except *:
    cdef Table least = Table.over(near)
    cdef Py_ssize_t index
    detach(variable)
    for index in range(least.size):
        least.point_at(index)
        least.costs[index] = variable.take_best_state()
    insert(least)


cdef void fix_at_fallback(Variable variable) except *:
    cdef Table table, rest
    cdef Py_ssize_t index
    detach(variable)
    variable.state = variable.fallback
    for table in variable.tables:
        rest = Table.over([other for other in table.scope if other is not variable])
        for index in range(rest.size):
            rest.point_at(index)
            rest.costs[index] = table.entry()[0]
        insert(rest)


cdef Variable busiest(list variables):
    cdef Variable each, best = variables[0]
    for each in variables:
        if (each.degree, best.number) > (best.degree, each.number):
            best = each
    return best


cdef object turn_of(Variable variable):
    """Narrow variables come first, and then early ones."""
    return <object><long long>variable.width() << NUMBER_BITS | variable.number


@cython.final
cdef class Elimination:
    cdef list variables

    def __cinit__(self):
        self.variables = []

    def variable(self, tuple costs not None, Py_ssize_t fallback=0):
        cdef Variable variable = Variable.__new__(Variable)
        cdef Py_ssize_t state
        if not 0 <= fallback < len(costs):
            raise ValueError(f"{len(costs)} states have no state {fallback}")
        variable.number, variable.size = len(self.variables), len(costs)
        variable.fallback, variable.done, variable.tables = fallback, len(costs) == 1, []
        variable.own = new_costs(variable.size)
        for state in range(variable.size):
            variable.own[state] = costs[state]
        self.variables.append(variable)
        return variable.number

    def add(self, tuple variables not None, tuple costs not None):
        cdef Variable variable
        cdef Py_ssize_t index
        cdef list scope = [self.variables[number] for number in variables]
        if len(costs) != entries(scope):
            raise ValueError(f"{len(costs)} costs do not fit the variables {variables}")
        cdef Table table = Table.over([variable for variable in scope if variable.size > 1])
        for index in range(table.size):
            table.costs[index] = costs[index]
        insert(table)

    def solve(self):
        cdef Variable variable, gone, other
        cdef list near, eliminated = []
        cdef list queue = [turn_of(variable) for variable in self.variables if not variable.done]
        cdef double widest = MAX_TABLE
        heapify(queue)
        while queue:
            queued = heappop(queue)
            variable = gone = self.variables[queued & (<object>1 << NUMBER_BITS) - 1]
            if variable.done:
                continue
            if (actual := turn_of(variable)) > queued:
                heappush(queue, actual)
                continue
            near = variable.neighbours()
            if variable.size * entries(near) <= widest:
                eliminate(variable, near)
                eliminated.append(variable)
            else:
                gone = busiest([variable, *near])
                near = gone.neighbours()
                fix_at_fallback(gone)
            for other in near:
                # A hub is costly to rank, so it waits.
                if other.degree < HUB or other is variable:
                    heappush(queue, turn_of(other))
            PyErr_CheckSignals()
        for variable in reversed(eliminated):
            variable.take_best_state()
        for variable in self.variables:
            variable.tables.clear()  # So that all is freed without the collector.
        return [variable.state for variable in self.variables]
