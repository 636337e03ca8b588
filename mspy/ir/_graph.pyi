from collections.abc import Iterable, Sequence
from typing import Any, final

from mspy.ir._types import TensorType, Type
from mspy.ir.dims import Dim, Shape
from mspy.ir.dtypes import Array, DType
from mspy.ir.operator import Operator

@final
class Value:
    """A graph's input, a node's output, or a constant. Constants belong to no node or list."""

    name: str
    """Empty until a file or a writer gives one."""
    type: Type | None
    """None until inferred."""
    declared: Type | None
    """What the model's file says, which inference uses only where it knows less."""
    default: Value | None
    """The constant that a model's input is when a run leaves it out. No node reads it."""
    trainable: bool
    """Whether a constant is one of the model's weights."""
    source: Any
    """What its maker wants known: a reader by its format's writer, or lowering by `check`."""

    def __init__(self, name: str = "", type: Type | None = None) -> None: ...
    @staticmethod
    def of(array: Array, name: str = "") -> Value:
        """A constant. The array is not copied, and must not change."""
    def clone(self) -> Value:
        """An input or constant like this one, with no users."""
    @property
    def constant(self) -> Array | None: ...
    @property
    def producer(self) -> Node | None: ...
    @property
    def index(self) -> int:
        """Which output of its producer this is."""
    @property
    def tensor(self) -> TensorType:
        """The type, which must be a tensor's. So must it be for the next four."""
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> Dim: ...
    @property
    def users(self) -> list[Node]:
        """The nodes that read it, each once."""
    @property
    def use_count(self) -> int:
        """The number of `users`, plus one if the graph returns it."""
    @property
    def is_output(self) -> bool: ...
    def replace_uses(self, other: Value) -> None:
        """Have all users, and the graph's outputs, read `other` instead."""

@final
class Node:
    name: str
    origins: tuple[str, ...]
    """The names of the nodes, in the model as loaded, that this one stands for."""
    source: Any
    """The node as its file had it, or in a device graph its `Use`. `set_op` clears it."""

    @property
    def op(self) -> Operator: ...
    @property
    def inputs(self) -> tuple[Value | None, ...]:
        """None is an optional input that was left out."""
    @property
    def outputs(self) -> tuple[Value, ...]: ...
    @property
    def output(self) -> Value:
        """The first output."""
    @property
    def graph(self) -> Graph | None:
        """None once removed."""
    @property
    def op_type(self) -> str:
        """The operator's name as the model's file spells it, or else as mspy does."""
    @property
    def label(self) -> str:
        """How messages name it."""
    def set_inputs(self, inputs: Iterable[Value | None]) -> None: ...
    def set_op(self, op: Operator) -> None: ...

@final
class Graph:
    """Nodes in an order in which they can run.

    A subgraph is closed: what it reads from outside, constants aside, arrives as trailing inputs.
    """

    name: str
    inputs: list[Value]
    output_names: list[str]
    """The names that users know the outputs by, whichever values they have become."""
    opset: int | None
    """The ONNX opset that the graph must stay within, if any."""
    source: Any
    typed: bool
    """Whether every value has its type. Whoever adds a node without one clears it."""

    def __init__(
        self, name: str = "main", opset: int | None = None, source: Any = None
    ) -> None: ...
    @property
    def outputs(self) -> tuple[Value, ...]: ...
    @property
    def nodes(self) -> list[Node]:
        """A snapshot, so editing while iterating is safe."""
    @property
    def distinct_ops(self) -> list[Operator]:
        """Those of the nodes, each once and in order. There are few, however long the graph."""
    @property
    def constants(self) -> list[Value]:
        """The constants in use, those of subgraphs aside."""
    @property
    def version(self) -> int:
        """Changes with every edit."""
    def set_outputs(self, values: Iterable[Value], names: Iterable[str] | None = None) -> None: ...
    def add_input(self, name: str, type: Type) -> Value: ...
    def add(
        self,
        op: Operator,
        inputs: Iterable[Value | None],
        outputs: int = 1,
        name: str = "",
        before: Node | None = None,
    ) -> Node:
        """Add a node without inferring its types, at the end unless `before` says where."""
    def remove(self, node: Node) -> None:
        """Remove a node whose outputs are unused."""
    def splice(
        self, other: Graph, arguments: Sequence[Value], before: Node | None = None
    ) -> list[Value]:
        """Copy in the nodes of `other`, reading `arguments`, and give its outputs."""
    def copy(self) -> Graph:
        """A copy, subgraphs included, that shares only arrays. Its state is its own."""
    def __len__(self) -> int: ...
