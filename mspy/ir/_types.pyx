"""Tensor types. They are immutable and hash in constant time, so walks can memoise on them."""

from libc.math cimport isnan, signbit

import functools

import numpy as np

from mspy.ir import dims, dtypes
from mspy.support.errors import LimitError, ModelError
from mspy.support.limits import MAX_ELEMENTS, MAX_RANK

DEFAULT_FORMAT = "DefaultFormat"

cdef object Expr = dims.Expr
cdef Py_ssize_t max_rank = MAX_RANK
cdef double max_elements = MAX_ELEMENTS
# How many elements a type carries along. Shapes, pads and split sizes are integers; a longer float
# tensor is a weight, whose value would only keep equal layers from sharing one inference.
cdef dict capacities = {
    **dict.fromkeys((dtypes.INTEGERS | dtypes.BOOLS).members, 128),
    **dict.fromkeys(dtypes.FLOATS.members, 10),
}


cdef Py_ssize_t capacity(dtype) except -2:
    found = capacities.get(dtype)
    if found is None:
        return capacities[dtypes.FLOAT16] if dtypes.is_bfloat16(dtype) else -1
    return found


class UnknownRank(ModelError):
    """The shape of a tensor of unknown rank was asked for."""


cdef class Type:
    """What inference knows of a value."""

    def __bool__(self):
        return True

    def broaden(self):
        return self

    def join(self, other):
        if self == other:
            return self
        if other is UNKNOWN:
            return other
        raise ModelError(f"{self} and {other} have no type in common")

    def substitute(self, values):
        return self


cdef class UnknownType(Type):
    def join(self, other):
        return self

    def __repr__(self):
        return "unknown"


UNKNOWN = UnknownType()


cdef tuple checked_shape(object shape):
    cdef tuple given = tuple(shape)
    cdef double elements = 1
    if len(given) > max_rank:
        raise LimitError(f"a tensor has rank {len(given)}, and the limit is {max_rank}")
    for dim in given:
        if type(dim) is int:
            if dim < 0:
                raise ModelError(f"the shape {list(given)} has a negative dim")
            elements *= <double>dim if dim else 1
        elif type(dim) is not Expr:
            return checked_shape([d if type(d) is Expr else int(d.__index__()) for d in given])
    if elements > max_elements:
        raise LimitError(f"the shape {list(given)} has more than {MAX_ELEMENTS:,} elements")
    return given


cdef tuple comparable(tuple items):
    """Floats that `==` cannot tell apart, or from themselves, are not carried."""
    for item in items:
        if type(item) is float and (isnan(<double>item) or (item == 0 and signbit(<double>item))):
            return None
    return items


cdef class TensorType(Type):
    def __init__(self, dtype, shape, format=DEFAULT_FORMAT, items=None):
        self.dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(dtype)
        self._shape = None if shape is None else checked_shape(shape)
        self.format = format
        if items is not None:
            self.items = comparable(tuple(items)) if self.dtype.kind not in "iub" else tuple(items)
        self._hash = hash((self.dtype, self._shape, self.items))

    @staticmethod
    def of(array):
        if array.size > capacity(array.dtype):
            return plain_type(array.dtype, array.shape)
        return TensorType(array.dtype, array.shape, DEFAULT_FORMAT, array.ravel().tolist())

    @property
    def ranked(self):
        return self._shape is not None

    @property
    def shape(self):
        if self._shape is None:
            raise UnknownRank("the rank of a tensor is unknown")
        return self._shape

    @property
    def rank(self):
        return len(self.shape if self._shape is None else self._shape)

    @property
    def size(self):
        return dims.product(self.shape)

    @property
    def is_static(self):
        if self._shape is None:
            return False
        for dim in self._shape:
            if type(dim) is not int:
                return False
        return True

    @property
    def static_shape(self):
        if not self.is_static:
            raise ModelError(f"{self} has an open dim", hint="fix the inputs with --input_shape")
        return self._shape

    @property
    def nbytes(self):
        return dims.product(self.static_shape) * self.dtype.itemsize

    @property
    def is_small(self):
        cdef double elements = 1
        if not self.is_static:
            return False
        for dim in self._shape:
            elements *= <double>dim
        return elements <= capacity(self.dtype)

    @property
    def concrete(self):
        if self.items is None:
            return None
        for item in self.items:
            if type(item) is Expr:
                return None
        return self.items

    def to_array(self):
        if self.concrete is None:
            return None
        return np.array(self.items, self.dtype).reshape(self._shape)

    def with_shape(self, shape):
        return TensorType(self.dtype, shape, self.format)

    def with_dtype(self, dtype):
        return TensorType(dtype, self._shape, self.format)

    def with_format(self, format):
        return TensorType(self.dtype, self._shape, format, self.items)

    def with_items(self, items):
        return TensorType(self.dtype, self._shape, self.format, items)

    def require(self, allowed):
        if self.dtype not in allowed:
            names = ", ".join(sorted(map(dtypes.dtype_name, allowed)))
            raise ModelError(f"the dtype of {self} is not one of {names}", hint="add a Cast")
        return self.broaden()

    def broaden(self):
        return self if self.items is None else TensorType(self.dtype, self._shape, self.format)

    def join(self, other):
        if getattr(other, "covers_tensors", False):
            return other.join(self)
        if self == other or not isinstance(other, TensorType) or self.dtype != other.dtype:
            return Type.join(self, other)
        format = self.format if self.format == other.format else DEFAULT_FORMAT
        if not (self.ranked and other.ranked and self.rank == other.rank):
            return TensorType(self.dtype, None, format)
        shape = []
        for ours, theirs in zip(self._shape, other.shape):
            lows, highs = zip(dims.bounds(ours), dims.bounds(theirs))
            shape.append(ours if ours == theirs else dims.unknown(max(min(lows), 0), max(highs)))
        return TensorType(self.dtype, shape, format)

    def substitute(self, values):
        if self._shape is None:
            return self
        items = self.items and [dims.substitute(item, values) for item in self.items]
        shape = [dims.substitute(dim, values) for dim in self._shape]
        return TensorType(self.dtype, shape, self.format, items)

    def __hash__(self):
        return self._hash

    def __eq__(self, other):
        if not isinstance(other, TensorType):
            return False
        cdef TensorType that = other
        return (
            self._hash == that._hash
            and self._shape == that._shape
            and self.items == that.items
            and self.dtype == that.dtype
            and self.format == that.format
        )

    def __repr__(self):
        shape = "..." if self._shape is None else ", ".join(map(str, self._shape))
        format = "" if self.format == DEFAULT_FORMAT else f"@{self.format}"
        return f"{dtypes.dtype_name(self.dtype)}[{shape}]{format}"


# Weights have few shapes, and types that are one object compare at once.
cdef object plain_type = functools.lru_cache(maxsize=1024)(TensorType)
