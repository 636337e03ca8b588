"""The classes of kernel that precision, layout and fusion rules go by."""

from typing import Final

from mspy.tbe.table import ELEMENTWISE_RECORDS

MATMULS: Final = frozenset({"MatMul", "BatchMatMul"})
CONVOLUTIONS: Final = frozenset({"Conv2D", "Conv2DBackpropInput"})
CUBE: Final = MATMULS | CONVOLUTIONS

POOLS: Final = frozenset({"MaxPool", "AvgPool", "MaxPoolV3", "AvgPoolV2"})
RESIZES: Final = frozenset({"ResizeNearestNeighbor", "ResizeBilinear"})
SOFTMAXES: Final = frozenset({"Softmax", "LogSoftmax"})
REDUCTIONS: Final = frozenset(
    {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceAll", "ReduceAny"}
)

ELEMENTWISE: Final = frozenset(str(record["op_name"]) for record in ELEMENTWISE_RECORDS)
# BNInfer has its own rows and dtypes, but it too makes each element from one.
FUSABLE: Final = ELEMENTWISE | {"BNInfer"}
PREDICATES: Final = frozenset(
    {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "IsNan"}
)
PER_CHANNEL: Final = frozenset({"BiasAdd", "PReLU"})  # The second input lies along axis 1.

# These only copy, and so take any dtype.
MOVES: Final = frozenset(
    {"Gather", "Concat", "Split", "SplitV", "Slice", "StridedSlice", "Pad", "Tile", "BroadcastTo"}
)
