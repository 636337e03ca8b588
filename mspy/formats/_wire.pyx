# cython: boundscheck=False, wraparound=False
"""Protocol Buffers' wire format, read in place so that weights stay views of a mapped file."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

import struct

import numpy as np

from mspy.support.errors import FileError

cdef enum WireType:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    FIXED32 = 5

cdef enum Kind:
    SKIPPED, INT, FLOAT, DOUBLE, TEXT, BYTES

cdef enum:
    FIELD_LIMIT = 64  # Of the numbers that a schema may name.

cdef dict KINDS = {"int": INT, "float": FLOAT, "double": DOUBLE, "text": TEXT, "bytes": BYTES}
cdef WireType[6] WIRE_TYPES = [VARINT, VARINT, FIXED32, FIXED64, DELIMITED, DELIMITED]

cdef struct Cursor:
    const uint8_t* data
    Py_ssize_t at, end

cdef struct Field:
    uint64_t number, value
    int wire_type
    Py_ssize_t start, end  # Of the payload.


class WireError(FileError):
    """The bytes are not the message that they should be."""


cdef inline uint64_t read_varint(Cursor* cursor) except? 0xFFFF:
    cdef uint64_t value = 0
    cdef int shift = 0
    cdef uint8_t byte
    while cursor.at < cursor.end and shift < 70:
        byte = cursor.data[cursor.at]
        cursor.at += 1
        value |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            return value
        shift += 7
    raise WireError("a number is cut short")


cdef inline int read_field(Cursor* cursor, Field* field) except -1:
    cdef uint64_t length = 0, tag = read_varint(cursor)
    field.number, field.wire_type = tag >> 3, tag & 7
    if field.wire_type == VARINT:
        field.value = read_varint(cursor)
    elif field.wire_type == DELIMITED:
        length = read_varint(cursor)
    elif field.wire_type == FIXED32 or field.wire_type == FIXED64:
        length = 4 if field.wire_type == FIXED32 else 8
    else:
        field.number = 0
    if field.number == 0:
        raise WireError("a field has no valid tag")
    if length > <uint64_t>(cursor.end - cursor.at):
        raise WireError(f"a field of {length:,} bytes has only {cursor.end - cursor.at:,} left")
    field.start = cursor.at
    field.end = cursor.at = cursor.at + <Py_ssize_t>length
    return 0


cdef extern from "Python.h":
    Py_buffer* PyMemoryView_GET_BUFFER(object view)
    bint PyBuffer_IsContiguous(Py_buffer* buffer, char order)


cdef object open_view(message, Cursor* cursor):
    """Points the cursor at the message, which the view that is returned keeps alive."""
    view = memoryview(message)
    cdef Py_buffer* buffer = PyMemoryView_GET_BUFFER(view)
    if buffer.itemsize != 1 or buffer.ndim != 1 or not PyBuffer_IsContiguous(buffer, b"C"):
        raise TypeError("a message must be contiguous bytes")
    cursor[0] = Cursor(<const uint8_t*>buffer.buf, 0, buffer.len)
    return view


cdef object read_scalar(Kind kind, Field* field, const uint8_t* data, view):
    cdef float single
    cdef double twice
    if kind == INT:
        return <int64_t>field.value
    if kind == TEXT:
        return PyUnicode_DecodeUTF8(
            <const char*>data + field.start, field.end - field.start, "surrogateescape"
        )
    if kind == FLOAT:
        memcpy(&single, data + field.start, 4)
        return single
    if kind == DOUBLE:
        memcpy(&twice, data + field.start, 8)
        return twice
    return view[field.start:field.end]


cdef object read_packed(Kind kind, Field* field, const uint8_t* data, view):
    cdef Cursor cursor = Cursor(data, field.start, field.end)
    cdef list numbers = []
    if kind == INT:
        while cursor.at < cursor.end:
            numbers.append(<int64_t>read_varint(&cursor))
        return numbers
    if (field.end - field.start) % (4 if kind == FLOAT else 8):
        raise WireError("a list of floats is cut short")
    return np.frombuffer(view[field.start:field.end], "<f4" if kind == FLOAT else "<f8")


cdef void write_varint(bytearray out, uint64_t value) except *:
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)


cdef void write_field(bytearray out, uint64_t number, Kind kind, value) except *:
    write_varint(out, number << 3 | WIRE_TYPES[<int>kind])
    if kind == INT:
        write_varint(out, int(value) & 0xFFFFFFFFFFFFFFFF)
    elif kind == FLOAT:
        out += struct.pack("<f", <float>(<double>value))
    elif kind == DOUBLE:
        out += struct.pack("<d", value)
    else:
        if isinstance(value, str):
            value = (<str>value).encode("utf-8", "surrogateescape")
        write_varint(out, len(value))
        out += value


cdef class Schema:
    cdef Kind[FIELD_LIMIT] kinds
    cdef bint[FIELD_LIMIT] repeated
    cdef list names
    cdef dict numbers

    def __init__(self, **fields):
        cdef Py_ssize_t number
        self.names, self.numbers = [None] * FIELD_LIMIT, {}
        for name, (number, kind) in fields.items():
            if not 0 < number < FIELD_LIMIT:
                raise ValueError(f"field number {number} is out of range")
            self.kinds[number], self.repeated[number] = KINDS[kind.rstrip("*")], kind.endswith("*")
            self.names[number], self.numbers[name] = name, number

    def decode(self, message):
        cdef Cursor cursor
        cdef Field field
        cdef Kind kind
        cdef dict found = {}
        view = open_view(message, &cursor)
        while cursor.at < cursor.end:
            read_field(&cursor, &field)
            if field.number >= FIELD_LIMIT or self.kinds[field.number] == SKIPPED:
                continue
            kind, name = self.kinds[field.number], self.names[field.number]
            if field.wire_type == WIRE_TYPES[<int>kind]:
                value = read_scalar(kind, &field, cursor.data, view)
                if self.repeated[field.number]:
                    as_list(found, name).append(value)
                else:
                    found[name] = value
            elif field.wire_type == DELIMITED and self.repeated[field.number]:
                value = read_packed(kind, &field, cursor.data, view)
                if name in found:
                    as_list(found, name).extend(value)
                else:
                    found[name] = value
            else:
                raise WireError(f"the field `{name}` holds the wrong kind of data")
        return found

    def encode(self, **fields):
        cdef bytearray out = bytearray()
        cdef Py_ssize_t number
        for name, value in fields.items():
            number = self.numbers[name]
            if value is None:
                continue
            if self.repeated[number]:
                for item in value:
                    write_field(out, number, self.kinds[number], item)
            else:
                write_field(out, number, self.kinds[number], value)
        return bytes(out)

    def header(self, name, uint64_t length):
        cdef bytearray out = bytearray()
        write_varint(out, self.numbers[name] << 3 | DELIMITED)
        write_varint(out, length)
        return bytes(out)

    def without(self, message, *names):
        cdef Cursor cursor
        cdef Field field
        cdef Py_ssize_t start
        cdef uint64_t dropped = 0
        cdef bytearray out = bytearray()
        for name in names:
            dropped |= <uint64_t>1 << <int>self.numbers[name]
        view = open_view(message, &cursor)
        while cursor.at < cursor.end:
            start = cursor.at
            read_field(&cursor, &field)
            if field.number >= FIELD_LIMIT or not dropped >> field.number & 1:
                out += view[start:cursor.at]
        return bytes(out)


cdef list as_list(dict found, name):
    values = found.get(name)
    if type(values) is not list:
        values = found[name] = [] if values is None else values.tolist()
    return values
