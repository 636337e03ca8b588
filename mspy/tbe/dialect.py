"""The fixed vocabulary of MindSpore 1.5's kernel JSON."""

from collections.abc import Sequence
from typing import Final, TypeVar

T = TypeVar("T")

CONST_DTYPES: Final = (
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    "float32",
    "float64",
)
# The dialect itself predates bfloat16.
DTYPES: Final = (*CONST_DTYPES, "float16", "bfloat16", "int4", "complex64", "complex128")

CAST_CODES: Final = {
    "float32": 0,
    "float16": 1,
    "int8": 2,
    "int32": 3,
    "uint8": 4,
    "uint64": 10,
    "bool": 12,
}

BUILT_IN_PATH: Final = "/usr/local/Ascend/opp/op_impl/built-in/ai_core/tbe"

_TYPES: Final = {
    "Concat": "ConcatD",
    "DepthwiseConv2dNative": "DepthwiseConv2D",
    "FastGeLU": "FastGelu",
    "FastGeLUGrad": "FastGeluGrad",
    "Gather": "GatherV2",
    "GeLU": "Gelu",
    "GeLUGrad": "GeluGrad",
    "PReLU": "PRelu",
    "PReLUGrad": "PReluGrad",
    "Pad": "PadD",
    "ReLU": "Relu",
    "ReLU6": "Relu6",
    "ReLU6Grad": "Relu6Grad",
    "ReLUGrad": "ReluGrad",
    "ReLUV2": "ReluV2",
    "SeLU": "Selu",
    "SparseApplyFtrl": "SparseApplyFtrlD",
    "TransposeNOD": "Transpose",
}

# The node inputs that lead `input_desc`. The rest follow in their own order.
_INPUT_ORDERS: Final[dict[str, tuple[int, ...]]] = {
    "ApplyCenteredRMSProp": (0, 1, 2, 3, 5, 6, 7, 8, 4),
    "Conv2DBackpropFilter": (1, 0),
    "Conv2DBackpropInput": (1, 0),
    "LayerNormBetaGammaBackprop": (1, 0),
    "LayerNormGrad": (1, 0),
    "LayerNormXBackprop": (1, 0),
    "LayerNormXBackpropV2": (1, 0),
    "LogSoftmaxGrad": (1, 0),
    "MaximumGrad": (2, 0, 1),
    "MinimumGrad": (2, 0, 1),
}
_DYNAMIC_INPUT_ORDERS: Final = _INPUT_ORDERS | {
    "Conv2DBackpropFilter": (1, 2, 0),
    "Conv2DBackpropInput": (2, 1, 0),
}

_PATTERN_NAMES: Final = """
    Opaque ElemWise Broadcast PureBroadcast CommReduce Segment Inplace Matmul Matmul_v2 BatchMatmul
    GEMM Convolution DepthwiseConvolution Conv2d_backprop_input Conv2d_backprop_filter Conv3d
    Conv3d_backprop_input Conv3d_backprop_filter MaxPool Pool2d Pool3d bn_reduce bn_update
    bn_update_grad bn_grad_reduce layer_norm_grad cube_layer_norm softmax_pattern
    softmax_cross_entropy_with_logits l2_normalize l2_loss l2loss_mul_addn cosine_embedding_loss
    quant dequant anti_quant requant dequant_s16 requant_s16 strided_read strided_write read_select
    write_select dilation confusiontranspose
"""
PATTERNS: Final = {name.lower(): name for name in _PATTERN_NAMES.split()}


def kernel_type(op_name: str) -> str:
    """The `type` that an operator has in kernel JSON."""
    return _TYPES.get(op_name, op_name)


def in_kernel_order(op_name: str, inputs: Sequence[T], dynamic_shape: bool = False) -> list[T]:
    """A node's inputs in the order of `input_desc`."""
    order = (_DYNAMIC_INPUT_ORDERS if dynamic_shape else _INPUT_ORDERS).get(op_name, ())
    return [*(inputs[i] for i in order if i < len(inputs)), *inputs[len(order) :]]
