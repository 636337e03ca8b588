"""JSON text that matches nlohmann/json byte for byte, and the hash that is taken of it."""

from libc.stdint cimport uint64_t

from json.encoder import encode_basestring

from mspy.support.errors import UsageError
from mspy.support.limits import MAX_NESTING
from mspy.tbe.grisu import float_text

cdef uint64_t MURMUR_FACTOR = 0xC6A4A7935BD1E995ULL
cdef uint64_t LIBSTDCXX_SEED = 0xC70F6907ULL


def dumps(value, Py_ssize_t indent=0):
    """JSON text with sorted keys: compact, or with `indent` spaces to a level."""
    cdef list parts = []
    _write(value, parts, "\n" if indent else "", " " * indent, MAX_NESTING)
    return "".join(parts)


cdef int _write(value, list parts, str margin, str step, Py_ssize_t levels_left) except -1:
    if isinstance(value, str):
        parts.append(encode_basestring(value))
    elif value is None:
        parts.append("null")
    elif value is True or value is False:
        parts.append("true" if value else "false")
    elif isinstance(value, int):
        parts.append(str(value))
    elif isinstance(value, float):
        parts.append(float_text(value))
    elif not isinstance(value, (dict, list, tuple)):
        raise UsageError(f"JSON cannot hold a value of type {type(value).__name__}")
    elif levels_left == 0:
        raise UsageError(f"the JSON nests more than {MAX_NESTING} levels deep")
    else:
        _write_container(value, parts, margin, step, levels_left - 1)
    return 0


cdef int _write_container(
    value, list parts, str margin, str step, Py_ssize_t levels_left
) except -1:
    cdef bint keyed = isinstance(value, dict)
    cdef str inner = margin + step
    cdef str separator = "," + inner, before = inner
    if keyed:
        for key in value:
            if not isinstance(key, str):
                raise UsageError(f"JSON cannot have a key of type {type(key).__name__}")
    parts.append("{" if keyed else "[")
    # Code points sort as their UTF-8 bytes do.
    for item in sorted(value) if keyed else value:
        parts.append(before)
        before = separator
        if keyed:
            parts.append(encode_basestring(item))
            parts.append(": " if step else ":")
            item = value[item]
        _write(item, parts, inner, step, levels_left)
    if value:
        parts.append(margin)
    parts.append("}" if keyed else "]")
    return 0


def encoded(str text not None):
    """The text's UTF-8 bytes."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        near = text[max(error.start - 20, 0):error.end]
        raise UsageError(f"the text {near!a} is not valid Unicode") from None


def murmur64a(bytes data not None):
    """MurmurHash64A, seeded as in libstdc++'s std::hash of a string."""
    cdef const unsigned char* start = data
    cdef size_t size = len(data), whole = size - size % 8, i
    cdef uint64_t state = LIBSTDCXX_SEED ^ (size * MURMUR_FACTOR)
    for i in range(0, whole, 8):
        state ^= _mix(_little_endian(start + i, 8) * MURMUR_FACTOR) * MURMUR_FACTOR
        state *= MURMUR_FACTOR
    if size > whole:
        state = (state ^ _little_endian(start + whole, size - whole)) * MURMUR_FACTOR
    return _mix(_mix(state) * MURMUR_FACTOR)


cdef inline uint64_t _mix(uint64_t word) noexcept nogil:
    return word ^ (word >> 47)


cdef inline uint64_t _little_endian(const unsigned char* start, size_t size) noexcept nogil:
    cdef uint64_t word = 0
    cdef size_t i
    for i in range(size):
        word |= <uint64_t>start[i] << (8 * i)
    return word
