"""What the graph and its walks need of an operator. `mspy.primitives.Op` is the full contract."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform
from weakref import WeakValueDictionary

import numpy as np

from mspy.ir._graph import Graph, Node
from mspy.support.errors import ModelError

if TYPE_CHECKING:
    from mspy.ir._types import Type
    from mspy.ir.dims import Dim

_REQUIRED = object()
_interned: WeakValueDictionary[tuple[Any, ...], Operator] = WeakValueDictionary()


def _identity(value: Any) -> Any:
    """A key under which only attribute values that behave alike are equal."""
    if isinstance(value, float):
        return value.hex()  # Keeps -0.0 from 0.0, and NaN equal to itself.
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return value.name if isinstance(value, np.dtype) else value  # A dtype may equal None.


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value.item() if isinstance(value, np.generic) else value


@dataclass_transform(kw_only_default=True, eq_default=False, frozen_default=True)
class _Attributes:
    """Makes annotated class variables keyword attributes, like a dataclass but quick to define."""

    defaults: ClassVar[dict[str, Any]] = {}
    annotations: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls) -> None:
        own = {name: str(kind) for name, kind in cls.__annotations__.items()}
        inherited: dict[str, str] = {}
        for base in reversed(cls.__bases__):
            inherited |= getattr(base, "annotations", {})
        cls.annotations = inherited | {n: kind for n, kind in own.items() if "ClassVar" not in kind}
        cls.defaults = {name: getattr(cls, name, _REQUIRED) for name in cls.annotations}


class Operator(_Attributes):
    """An operator with its attributes. Instances are immutable and interned: compare with `is`."""

    # True if `forked` gives another operator.
    holds_state: ClassVar[bool] = False

    if TYPE_CHECKING:
        subgraphs: ClassVar[tuple[Graph, ...]]
    else:

        def __new__(cls, **given):
            return _intern(cls, given) if given else _with_defaults(cls)

        def __setattr__(self, name, value):
            raise AttributeError("operators are immutable: use replace()")

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.defaults}

    @property
    def settings(self) -> dict[str, Any]:
        """The attributes that are not at their defaults."""
        return {
            name: value
            for name, value in self.attributes.items()
            if _identity(value) != _identity(self.defaults[name])
        }

    @property
    def display_name(self) -> str:
        return type(self).__name__

    @property
    def pure(self) -> bool:
        """Whether equal inputs give equal outputs, so that a node may be folded or merged."""
        return not self.effectful and all(node.op.pure for g in self.subgraphs for node in g.nodes)

    @property
    def effectful(self) -> bool:
        """Whether a node must stay, and stay in order, even if nothing reads its outputs."""
        return any(node.op.effectful for graph in self.subgraphs for node in graph.nodes)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.attributes | changes)

    def with_subgraphs(self, graphs: Iterable[Graph]) -> Self:
        names = [name for name, value in self.attributes.items() if isinstance(value, Graph)]
        return self.replace(**dict(zip(names, graphs, strict=True)))

    def forked(self) -> Self:
        """The operator for a copy of its graph, whose state starts equal and then goes its way."""
        return self

    def result_types(self, types: tuple[Type | None, ...]) -> tuple[Type, ...]:
        """The types of the outputs, given those of the inputs."""
        raise NotImplementedError

    def positive_dims(self, node: Node) -> Iterable[Dim]:
        """Dims that are at least 1 whenever the typed node runs, since it fails otherwise."""
        return ()

    def disputed(self, *types: Any, **_: Any) -> bool:
        """Whether ONNX's text and onnxruntime may differ on the result, given such inputs."""
        return False

    def results(self, values: list[Any], node: Node | None = None) -> tuple[Any, ...]:
        """The outputs, given the inputs. The node tells what arrays cannot, such as formats."""
        raise NotImplementedError

    def __repr__(self) -> str:
        from mspy.ir.printer import attribute_text

        shown = ", ".join(f"{name}={attribute_text(v)}" for name, v in self.settings.items())
        return f"{self.display_name}{{{shown}}}" if shown else self.display_name


@functools.cache
def _with_defaults(cls: type[Operator]) -> Operator:
    return _intern(cls, {})


def _intern(cls: type[Operator], given: dict[str, Any]) -> Operator:
    values = cls.defaults | {name: _frozen(value) for name, value in given.items()}
    key = (cls, *map(_identity, values.values()))
    if len(values) > len(cls.defaults):
        stray = ", ".join(f"`{name}`" for name in values.keys() - cls.defaults.keys())
        known = ", ".join(cls.defaults) or "none"
        raise ModelError(f"{cls.__name__} has no attribute {stray}", hint=f"it has: {known}")
    if (op := _interned.get(key)) is None:
        if missing := [name for name, value in values.items() if value is _REQUIRED]:
            raise ModelError(f"{cls.__name__} needs the attribute `{missing[0]}`")
        op = object.__new__(cls)
        vars(op).update(values, subgraphs=tuple(v for v in values.values() if isinstance(v, Graph)))
        _interned[key] = op
    return op
