"""One decoding step of attention over a cache of keys and values. Halves compute in float32."""

import math
from typing import Any

from mspy.ir import Dim, ListType, TensorType, Value, dims
from mspy.ir.dtypes import BOOL, FLOAT32, FLOATS, HALVES, INT64, INTEGERS
from mspy.primitives.composite import Derived
from mspy.primitives.contract._shapes import same_dim
from mspy.primitives.contract.build import constant
from mspy.primitives.contract.operands import require_choice, require_rank, same_dtype, same_shape
from mspy.primitives.contract.sharding import Signature
from mspy.primitives.control.sequence import SequenceAt
from mspy.primitives.math.arithmetic import Add, Maximum, Mul, Sub
from mspy.primitives.math.cast import cast_to
from mspy.primitives.math.logic import GreaterEqual, Less, LogicalAnd, LogicalNot, Select
from mspy.primitives.math.products import MatMul
from mspy.primitives.math.reduce import ReduceAny
from mspy.primitives.nn.softmax import Softmax
from mspy.primitives.tensor.generate import iota
from mspy.primitives.tensor.indexing import Gather
from mspy.primitives.tensor.shape import Transpose, reshape
from mspy.primitives.tensor.slicing import Concat, Pad
from mspy.support.errors import ModelError

_heads_first = Transpose(perm=(0, 2, 1, 3))


def _column(lengths: Value) -> Value:
    return reshape(cast_to(INT64, lengths), (lengths.tensor.require(INTEGERS).size, 1))


def _fitted(x: Value, length: Dim, axis: int = -1) -> Value:
    """Cut, or padded with zeros, to `length`."""
    return x if x.shape[axis] == length else Pad()(x, [0, length - x.shape[axis]], None, [axis])


def _rows(x: Value, length: Dim) -> Value:
    """A mask of (sequences, ..., positions) as (sequences, length)."""
    require_rank(x.tensor, 2, 4)
    return _fitted(reshape(x, (x.shape[0], x.shape[-1])), length)


def _paged(cache: Value, tables: Value, lengths: Value) -> Value:
    """Each sequence's blocks, end to end. What a table holds past the length is never read."""
    require_rank(tables.tensor.require(INTEGERS), 2)
    (sequences, width), size = tables.shape, cache.shape[1]
    used = Less()(Mul()(iota(width), size), lengths)
    blocks = Gather()(cache, Select()(used, tables, constant(0, tables.dtype)))
    return reshape(blocks, (sequences, width * size, *cache.shape[2:]))


def _attend(
    query: Value, keys: Value, values: Value, seen: Value, scale: float, bias: Value | None
) -> Value:
    """Takes (B, heads, D), two of (B, kv heads, S, D), (B, S) flags, and a (B, heads, S) bias."""
    dtype = same_dtype(query.tensor.require(FLOATS), keys.tensor, values.tensor)
    same_shape(keys.shape[:3], values.shape[:3])
    (batch, heads, depth), (_, groups, length, _) = query.shape, keys.shape
    same_dim(batch, keys.shape[0])
    if groups == 0 or dims.known_unequal(heads % groups, 0):
        raise ModelError(f"{heads} heads do not divide among {groups} key heads")
    wide = FLOAT32 if dtype in HALVES else dtype
    zero, rows = constant(0, wide), seen.shape[0]
    grouped = reshape(cast_to(wide, query), (batch, groups, heads // groups, depth))
    scores = Mul()(MatMul(transpose_b=True)(grouped, cast_to(wide, keys)), constant(scale, wide))
    if bias is not None:
        split = (1, 1) if bias.shape[1] == 1 else grouped.shape[1:3]
        scores = Add()(scores, reshape(cast_to(wide, bias), (bias.shape[0], *split, length)))
    across = reshape(seen, (rows, 1, 1, length))
    weights = Softmax()(Select()(across, scores, constant(-math.inf, wide)))
    # Unused cache may hold NaN, and a sequence that sees nothing gives zeros.
    weights = Select()(ReduceAny()(across, [-1]), weights, zero)
    clean = Select()(reshape(seen, (rows, 1, length, 1)), cast_to(wide, values), zero)
    return cast_to(dtype, reshape(MatMul()(weights, clean), (batch, heads, values.shape[3])))


class PagedAttention(Derived):
    """Each sequence's query attends to its first positions, in the blocks that its table lists.

    The query is (sequences, heads, d) and the caches (blocks, block size, kv heads, d). A mask is
    (sequences, positions): floats are added to the scores, and True hides a position.
    """

    head_num: int
    scale_value: float = 1.0
    kv_head_num: int = 0
    arity = (5, 6)

    def decompose(
        self,
        query: Value,
        key_cache: Value,
        value_cache: Value,
        block_tables: Value,
        context_lens: Value,
        mask: Value | None = None,
    ) -> Value:
        require_rank(query.tensor, 3)
        same_dim(query.shape[1], self.head_num)
        require_rank(key_cache.tensor, 4)
        same_shape(key_cache.shape, value_cache.shape)
        same_dim(key_cache.shape[2], self.kv_head_num or self.head_num)
        same_shape(context_lens.shape, query.shape[:1])
        lengths, bias = _column(context_lens), None
        keys, values = (
            _heads_first(_paged(cache, block_tables, lengths)) for cache in (key_cache, value_cache)
        )
        seen = Less()(iota(length := keys.shape[2]), lengths)
        if mask is not None and mask.dtype == BOOL:
            seen = LogicalAnd()(seen, LogicalNot()(_rows(mask, length)))
        elif mask is not None:
            bias = reshape(_rows(mask, length), (mask.shape[0], 1, length))
        return _attend(query, keys, values, seen, self.scale_value, bias)

    def sharding(self, query: TensorType, *others: TensorType) -> Signature:
        own = [
            (0 if x.shape[0] == query.shape[0] else None, *[None] * (x.rank - 1)) for x in others
        ]
        cache = (None, None, 1, None)
        return Signature(((0, 1, None), cache, cache, *own[2:]), ((0, 1, None),))

    def local(self, shard: Any, query: Value, key_cache: Value, *others: Value) -> Value:
        op = self.replace(head_num=query.shape[1], kv_head_num=key_cache.shape[2])
        return op(query, key_cache, *others)


class IncreFlashAttention(Derived):
    """The query is (B, 1, H) in the layout BSH, or (B, N, 1, D) in BNSD.

    Keys and values are a tensor, a list of one, or a list of B with a batch of 1 each. With a
    `block_table` they are blocks of `block_size` positions. A mask that is not 0 hides a position.
    """

    num_heads: int = 1
    input_layout: str = "BSH"
    scale_value: float = 1.0
    num_key_value_heads: int = 0
    block_size: int = 0
    arity, tensors_only = (3, 8), False

    def by_position(self, x: Value, heads: int) -> Value:
        """As (B, S, heads, D)."""
        require_choice("input_layout", self.input_layout, ("BSH", "BNSD"))
        require_rank(x.tensor, len(self.input_layout))
        if x.rank == 4:
            same_dim(x.shape[1], heads)
            return _heads_first(x)
        if heads < 1 or dims.known_unequal(x.shape[2] % heads, 0):
            raise ModelError(f"{x.type} does not divide into {heads} heads")
        return reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))

    def cache(self, given: Value) -> tuple[Value, list[Dim]]:
        """The list's members as one tensor, and how long each was."""
        members = [given]
        if isinstance(given.type, ListType):
            if not given.type.members:
                raise ModelError("its lists must have a known length, of 1 or more")
            members = [SequenceAt()(given, at) for at in range(len(given.type.members))]
        parts = [self.by_position(x, self.num_key_value_heads or self.num_heads) for x in members]
        longest: Dim = 0
        for part in parts:
            longest = dims.maximum(longest, part.shape[1])
        padded = [_fitted(part, longest, 1) for part in parts]
        whole = Concat(axis=0)(*padded) if padded[1:] else padded[0]
        return whole, [part.shape[1] for part in parts]

    def decompose(
        self,
        query: Value,
        key: Value,
        value: Value,
        attn_mask: Value | None = None,
        actual_seq_lengths: Value | None = None,
        pse_shift: Value | None = None,
        block_table: Value | None = None,
        kv_padding_size: Value | None = None,
    ) -> Value:
        batch, steps, heads, depth = (asked := self.by_position(query, self.num_heads)).shape
        same_dim(steps, 1)
        (keys, sizes), (values, _) = self.cache(key), self.cache(value)
        lengths = _column(actual_seq_lengths or Concat(axis=0)(sizes))
        if block_table is not None:
            if actual_seq_lengths is None:
                raise ModelError("with a `block_table` it needs `actual_seq_lengths`")
            same_dim(keys.shape[1], self.block_size or keys.shape[1])
            keys, values = (_paged(cache, block_table, lengths) for cache in (keys, values))
        places = iota(length := keys.shape[1])
        seen = Less()(places, lengths)
        if kv_padding_size is not None and actual_seq_lengths is not None:
            end = Sub()(length, Maximum()(_column(kv_padding_size), 0))
            start = Sub()(end, lengths)
            inside = LogicalAnd()(GreaterEqual()(places, start), Less()(places, end))
            seen = LogicalAnd()(inside, GreaterEqual()(start, 0))
        if attn_mask is not None:
            seen = LogicalAnd()(seen, LogicalNot()(_rows(cast_to(BOOL, attn_mask), length)))
        bias = pse_shift and reshape(_fitted(pse_shift, length), (*pse_shift.shape[:2], length))
        operands = reshape(asked, (batch, heads, depth)), _heads_first(keys), _heads_first(values)
        return reshape(_attend(*operands, seen, self.scale_value, bias), query.shape)

    def sharding(self, query: Any, *others: Any) -> Signature | None:
        if len(others) > 5 or not all(x is None or isinstance(x, TensorType) for x in others):
            return None  # Lists and blocks belong to no one sequence.
        own = [
            x and (0 if x.shape[0] == query.shape[0] else None, *[None] * (x.rank - 1))
            for x in (query, *others)
        ]
        return Signature(tuple(own), (own[0],))
