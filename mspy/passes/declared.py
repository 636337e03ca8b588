"""The shapes that a file declares for its inner values.

Inference falls back on them where it knows nothing, as after an operator of another domain. Scripts
that edit a model leave them stale and runtimes overlook that, so they prove nothing.
"""

import contextlib
from collections.abc import Iterator

from mspy.ir import (
    Graph,
    ListType,
    OptionalType,
    TensorType,
    Type,
    Value,
    declared_values,
    infer_graph,
)
from mspy.support.errors import ModelError


def is_guessed(value: Value) -> bool:
    """Whether its type is the file's word, and was not inferred."""
    return value.declared is not None and value.type is value.declared


def forget_declared_shapes(graph: Graph) -> dict[Value, Type]:
    """Keep only the declared dtypes, in subgraphs too. Gives the types that were declared."""
    forgotten = {value: value.declared for value in declared_values(graph) if value.declared}
    for value, kind in forgotten.items():
        value.declared = _shapeless(kind)
    return forgotten


def infer_despite_declared_shapes(graph: Graph) -> None:
    """Infer all types. A conflict counts only if it arises without the declared shapes too."""
    try:
        infer_graph(graph)
    except ModelError:
        if not forget_declared_shapes(graph):
            raise
        infer_graph(graph)


@contextlib.contextmanager
def only_proven_types(graph: Graph) -> Iterator[None]:
    """Meanwhile, no type in this typed graph rests on a declared shape."""
    if not any(map(is_guessed, declared_values(graph))):
        yield
        return
    forgotten = forget_declared_shapes(graph)
    infer_graph(graph)
    yield
    for value, kind in forgotten.items():
        value.declared = kind
    infer_despite_declared_shapes(graph)


def _shapeless(kind: Type) -> Type:
    if isinstance(kind, ListType | OptionalType):
        return type(kind)(_shapeless(kind.element))
    return TensorType(kind.dtype, None) if isinstance(kind, TensorType) else kind
