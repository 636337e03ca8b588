"""The memory plan: every intermediate tensor gets a place in one arena, for as long as it lives."""

cimport cython

from mspy.ascend.flow.flattening cimport FlatGraph
from mspy.ir._graph cimport Value

from bisect import bisect

ALIGNMENT = 512
cdef object ROUNDING = ALIGNMENT - 1, MASK = -ALIGNMENT


cpdef object aligned(nbytes):
    return (nbytes + ROUNDING) & MASK


@cython.final
cdef class Arena:
    """A best-fit allocator that merges neighbouring holes. Sizes may exceed 64 bits."""

    cdef object size
    cdef list holes  # Start and end, in order.

    def __init__(self):
        self.size, self.holes = 0, []

    cdef object allocate(self, nbytes):
        cdef Py_ssize_t index, best = -1
        least = None
        for index, (start, end) in enumerate(self.holes):
            if (room := end - start) >= nbytes and (least is None or room < least):
                best, least = index, room
                if room == nbytes:
                    return self.holes.pop(index)[0]
        if best >= 0:
            start, end = self.holes[best]
            self.holes[best] = start + nbytes, end
            return start
        ends_in_hole = self.holes and self.holes[-1][1] == self.size
        start = self.holes.pop()[0] if ends_in_hole else self.size
        self.size = start + nbytes
        return start

    cdef void release(self, tuple block) except *:
        cdef Py_ssize_t index = bisect(self.holes, block)
        start, end = block
        if index < len(self.holes) and self.holes[index][0] == end:
            end = self.holes.pop(index)[1]
        if index and self.holes[index - 1][1] == start:
            index -= 1
            start = self.holes.pop(index)[0]
        self.holes.insert(index, (start, end))


def plan_memory(FlatGraph flat not None, elsewhere):
    cdef dict last_uses = flat.last_uses(), dying = {}, offsets = {}
    cdef Arena arena = Arena()
    cdef Value y
    for index, launch in enumerate(flat.launches):
        for y in launch.outputs:
            if y not in elsewhere and flat.owner(y) is y:
                nbytes = aligned(y.type.nbytes or 1)
                start = offsets[y] = arena.allocate(nbytes)
                (<list>dying.setdefault(last_uses[y], [])).append((start, start + nbytes))
        for block in dying.pop(index, ()):
            arena.release(block)
    return offsets, arena.size
