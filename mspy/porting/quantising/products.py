"""The products by weights of a graph, each seen as rows of its input times a matrix."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mspy import loops
from mspy.ascend import Target
from mspy.checking.subject import all_nodes
from mspy.ir import Array, Graph, Node, Operator
from mspy.ir.dtypes import FLOAT16, FLOAT32
from mspy.primitives.math.products import Gemm, MatMul
from mspy.primitives.nn.ascend_int8 import IN_BYTES, AscendGemm, AscendMatMul
from mspy.primitives.nn.convolution import Conv, Convolution, ConvTranspose
from mspy.primitives.nn.recurrent import Recurrent
from mspy.primitives.nn.windows import patches

_KERNELS = {Conv: "Conv2D", ConvTranspose: "Conv2DTransposeD", Gemm: "MatMulV2", MatMul: "MatMulV2"}


class WeightProduct:
    """Axes are counted from the end, as constants broadcast."""

    def __init__(self, node: Node) -> None:
        op, (_, weight, bias) = node.op, (*node.inputs, None)[:3]
        assert weight is not None and weight.constant is not None
        self.name, self._weight = node.name, weight.constant
        self.op: Operator = op.replace(alpha=1.0, beta=1.0) if isinstance(op, Gemm) else op
        self._alpha, self.groups = getattr(op, "alpha", 1.0), getattr(op, "group", 1)
        self.output_axis = 1 - weight.rank if isinstance(op, Convolution) else -1
        self.input_axis = -2 if getattr(op, "transA", False) else self.output_axis
        self._filters_first = isinstance(op, Conv) or getattr(op, "transB", False)
        shape = self._weight.shape
        self.filters = shape[0] if self._filters_first else shape[1] * self.groups
        self.depth = self._weight.size * self.groups // self.filters  # Of a row, over all groups.
        self.bias = np.zeros(self.filters, FLOAT32)
        if bias is not None and bias.constant is not None:
            self.bias += bias.constant.ravel().astype(FLOAT32) * getattr(op, "beta", 1.0)

    def matrix(self) -> Array:
        """The weight by group, column of the result, input channel and tap of the window.

        A transposed convolution has one tap, and a column for each filter and place in its window.
        """
        weight, groups = loops.cast(self._weight, FLOAT32), self.groups
        weight = weight if self._alpha == 1 else weight * FLOAT32.type(self._alpha)
        if self._filters_first:
            return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        return weight.reshape(groups, len(weight) // groups, -1).mT[..., None]

    def as_weight(self, matrix: Array) -> Array:
        matrix = matrix if self._filters_first else matrix[..., 0].mT
        return np.ascontiguousarray(matrix).reshape(self._weight.shape)

    @property
    def overlap(self) -> float:
        """The share of a filter's columns that add up at one place of the result."""
        transposed = isinstance(self.op, ConvTranspose)
        return 1 / math.prod(self.op.attributes["strides"] or ()) if transposed else 1

    @property
    def pads(self) -> bool:
        """Whether zeros join its input, which a shift of that input would turn into something."""
        if not isinstance(op := self.op, Conv):
            return isinstance(op, ConvTranspose)
        return any(op.pads or ()) or (
            op.auto_pad.startswith("SAME") and math.prod(self._weight.shape[2:]) > 1
        )

    def rows(self, x: Array, padding: int, count: int, rng: np.random.Generator) -> Array:
        """At most so many of the rows that this input gives, drawn at random."""
        if isinstance(self.op, Conv):
            windows = patches(x, self.op.slides(x.shape[2:], self._weight.shape[2:]), padding)
            rows, inner = np.moveaxis(windows, range(1, x.ndim), range(1 - x.ndim, 0)), x.ndim - 1
        else:
            rows, inner = np.moveaxis(x[None], self.input_axis, -1), 1
        total = math.prod(places := rows.shape[:-inner])
        if total > count:
            rows = rows[np.unravel_index(np.sort(rng.choice(total, count, replace=False)), places)]
        return rows.reshape(-1, math.prod(rows.shape[-inner:]))


class Layer(NamedTuple):
    """The products that read one tensor. They share a quantiser, and go into int8 together."""

    products: tuple[WeightProduct, ...]

    @property
    def name(self) -> str:
        return self.products[0].name

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(product.name for product in self.products)

    @property
    def axis(self) -> int:
        return self.products[0].input_axis


def layers_in(graph: Graph, target: Target) -> tuple[list[Layer], dict[str, str]]:
    """And for each float product by weights that is in none of them, the reason."""
    readers, left = dict[object, list[WeightProduct]](), dict[str, str]()
    for node in all_nodes(graph):
        if not is_product_by_weights(node) or type(node.op) in IN_BYTES.values():
            continue
        if why := next(_obstacles(node, target), None):
            left[node.name] = why
        else:
            product = WeightProduct(node)
            readers.setdefault((node.inputs[0], product.input_axis), []).append(product)
    return [Layer(tuple(products)) for products in readers.values()], left


def is_product_by_weights(node: Node) -> bool:
    kinds = Convolution | Gemm | MatMul | AscendGemm | AscendMatMul | Recurrent
    return isinstance(node.op, kinds) and any(x and x.constant is not None for x in node.inputs[:2])


def multiply_adds(node: Node, arguments: Sequence[Array], results: Sequence[Array]) -> int:
    (x, weight), op = arguments[:2], node.op
    if isinstance(op, Recurrent):
        return math.prod(x.shape[:2]) * (weight.size + arguments[2].size)
    if isinstance(op, Convolution):
        return (x if op.filter_axis else results[0]).size * math.prod(weight.shape[1:])
    flipped = getattr(op, "transA", False) or getattr(op, "transpose_a", False)
    return int(results[0].size * x.shape[-2 if flipped else -1])


def _obstacles(node: Node, target: Target) -> Iterator[str]:
    op, (x, weight, bias) = node.op, (*node.inputs, None)[:3]
    assert x is not None and weight is not None
    ranks = (3, 4) if isinstance(op, Convolution) else (2,)
    plain = op.settings.keys().isdisjoint(("transpose_a", "transpose_b"))
    if type(op) not in IN_BYTES or weight.constant is None or weight.rank not in ranks or not plain:
        yield "the cube has no int8 kernel of this form"
    assert weight.constant is not None
    if x.dtype not in (FLOAT16, FLOAT32):
        yield "AscendQuant takes only float16 and float32"
    if bias and (bias.constant is None or math.prod(bias.constant.shape[:-1]) > 1):
        yield "its bias is not one constant for each channel"
    if not weight.constant.size or not np.isfinite(weight.constant).all():
        yield "its weight is empty or not finite"
    if node.name in target.keep_dtype:
        yield "keep_dtype names it"
    if target.kernels.place([kernel := _KERNELS[type(op)]], "int8") not in ("core", None):
        yield f"{target.chip.name} has no int8 kernel for {kernel}"
