"""Patterns over a node and its producers. The stub beside this file documents the interface."""

cimport cython

from mspy.ir._graph cimport Node, Value

from mspy.ir.dtypes import HALVES
from mspy.primitives.contract.op import DECLARED


@cython.final
cdef class Constant:
    cdef readonly str name
    cdef readonly object near, single

    def __init__(self, str name="", *, near=None, single=None):
        self.name, self.near, self.single = name, near, single

    cdef bint accepts(self, Value value) except -1:
        if value.constant is None:
            return False
        if self.near is None:
            return self.single is None or self.single == (value.constant.size == 1)
        if value.constant.size != 1 or value.constant.dtype.kind not in "fiuV":
            return False
        # Exporters write such numbers to as few as six digits, or round them to 16 bits.
        array = value.constant
        wanted = array.dtype.type(self.near) if array.dtype in HALVES else self.near
        return abs(float(array.item()) - float(wanted)) <= 2e-6 * abs(self.near)


@cython.final
cdef class Pattern:
    def __init__(
        self,
        kinds,
        *operands,
        Pattern among=None,
        str name="",
        bint shared=False,
        bint commutes=False,
    ):
        self.kinds, self.operands, self.among, self.name = kinds, operands, among, name
        self.shared, self.commutes = shared, commutes

    def matches(self, kind):
        return is_one_of(kind, self.kinds)

    def may_occur(self, kinds):
        inner = [part for part in (*self.operands, self.among) if type(part) is Pattern]
        return any(map(self.matches, kinds)) and all([part.may_occur(kinds) for part in inner])

    cdef object apply(self, Node node, function, site):
        """The first result that `function` gives for any way in which the node matches."""
        return match_operands(self, node, None, None, function, site)


cdef dict borrowers = {}


cdef bint is_one_of(kind, kinds) except -1:
    if not issubclass(kind, kinds):
        return False
    # ConvInteger shares code with Conv, but not its mathematics.
    if kind not in borrowers:
        borrowers[kind] = any([DECLARED.get(base.__name__) is base for base in kind.__mro__[1:]])
    return not borrowers[kind] or kind is kinds or (type(kinds) is tuple and kind in kinds)


cdef bint is_made_by(Value value, Pattern pattern) except -1:
    if value.producer is None or value.index or not (pattern.shared or value.use_count == 1):
        return False
    return is_one_of(type(value.producer.op), pattern.kinds)


cdef bint any_made_by(tuple values, Pattern pattern) except -1:
    for value in values:
        if value is not None and is_made_by(value, pattern):
            return True
    return False


# `goals` (operand, value, rest) and `bound` (name, match, rest) are linked lists, so that
# backtracking has nothing to undo. The recursion is as deep as the pattern, whatever the graph.
cdef object match_operands(Pattern pattern, Node node, tuple goals, tuple bound, function, site):
    cdef tuple inputs = node.inputs, operands = pattern.operands, more = goals
    cdef Py_ssize_t position
    if len(inputs) < len(operands) or (pattern.commutes and len(inputs) != 2):
        return None
    if pattern.among is not None and not any_made_by(inputs, pattern.among):
        return None
    for position in reversed(range(len(operands))):
        more = (operands[position], inputs[position], more)
    result = solve(more, bound, function, site)
    if result is None and pattern.commutes:
        more = (operands[0], inputs[1], (operands[1], inputs[0], goals))
        return solve(more, bound, function, site)
    return result


cdef object solve(tuple goals, tuple bound, function, site):
    cdef Value value
    cdef Pattern inner
    cdef dict named
    while goals is not None:
        operand, value, goals = goals
        if value is None:
            return None
        if type(operand) is Pattern:
            inner = operand
            if not is_made_by(value, inner):
                return None
            if inner.name:
                bound = (inner.name, value.producer, bound)
            return match_operands(inner, value.producer, goals, bound, function, site)
        if type(operand) is Constant:
            if not (<Constant>operand).accepts(value):
                return None
            operand = (<Constant>operand).name
        if operand:
            earlier = lookup(bound, operand)
            if earlier is None:
                bound = (operand, value, bound)
            elif earlier is not value:
                return None
    named = {}
    while bound is not None:
        name, found, bound = bound
        named[name] = found
    return function(site, **named)


cdef object lookup(tuple bound, str name):
    while bound is not None and bound[0] != name:
        bound = bound[2]
    return None if bound is None else bound[1]
