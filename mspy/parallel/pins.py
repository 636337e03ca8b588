"""Strategies that the user fixes, and MindSpore's file of them."""

import json
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from mspy.ir import Graph, Node
from mspy.parallel import facts
from mspy.parallel.space import Space
from mspy.parallel.strategies import Menu, Splits, static_shape
from mspy.primitives.control.state import cells
from mspy.primitives.math.products import Gemm
from mspy.primitives.nn.convolution import Conv
from mspy.search.problem import Choice
from mspy.support.errors import UsageError, did_you_mean
from mspy.support.files import StrPath, read_json

Pins: TypeAlias = Mapping[str, Any] | StrPath

_FORM = 'write it as {"node": [[1, 1], [1, 8]]}: for each input, the slices along each dim'
# MindSpore's names for the operators that take their bias as a node of its own there.
_WITHOUT_BIAS = {Conv: "Conv2D", Gemm: "MatMul"}


def read_pins(pins: Pins) -> dict[str, Splits]:
    """Takes strategies by node, all that `mspy shard --json` prints, or MindSpore's form."""
    data = pins if isinstance(pins, Mapping) else read_json(pins, "pin file", _FORM)
    if isinstance(data, Mapping):
        for section in ("parallel_strategy_item", "strategies"):
            if isinstance(data.get(section), Mapping):
                data = data[section]
    if not isinstance(data, Mapping):
        raise UsageError("the pins are not a table of strategies by node", hint=_FORM)
    return {str(name): _splits(name, entry) for name, entry in data.items()}


def _splits(name: str, entry: Any) -> Splits:
    def counts(items: Any) -> bool:
        listed = isinstance(items, list | tuple)
        return listed and all(hasattr(n, "__index__") and n is not True and n > 0 for n in items)

    entry = entry.get("parallel_strategy") if isinstance(entry, Mapping) else entry
    if counts(entry) and entry:
        entry = [entry]
    if not isinstance(entry, list | tuple) or not all(map(counts, entry)):
        message = f"the pin of `{name}` is not a strategy: that is lists of positive integers"
        raise UsageError(message, hint=_FORM, node=name)
    return tuple(tuple(map(int, items)) for items in entry)


def pinned_strategies(space: Space, pins: Mapping[str, Splits]) -> dict[Node, list[int]]:
    """For each pinned node, the strategies that agree with its pins."""
    if not pins:
        return {}
    nodes: dict[str, list[Node]] = {}
    for node in space.stations:
        for name in dict.fromkeys((*node.origins, *_weight_keys(node))):
            nodes.setdefault(name, []).append(node)
    nodes |= {node.name: [node] for node in space.stations}
    allowed: dict[Node, list[int]] = {}
    for name, splits in pins.items():
        if name not in nodes:
            raise UsageError(
                f"the pins name `{name}`, which is not a node of the model, or is folded away",
                hint=f"{did_you_mean(name, nodes)}`mspy shard --json` lists every node's strategy",
            )
        for node in nodes[name]:
            menu = space.stations[node].menu
            candidates = allowed.get(node, range(len(menu.strategies)))
            allowed[node] = [i for i in candidates if _agrees(menu, i, splits)]
            if not allowed[node]:
                shown = json.dumps(menu.splits(menu.strategies[0]))
                raise UsageError(
                    f"`{name}` ({node.op_type}) cannot take the strategy {json.dumps(splits)}: "
                    + _objection(menu, splits),
                    hint=f"one that it can take is {shown}",
                    node=node.name,
                )
    return allowed


def _agrees(menu: Menu, index: int, splits: Splits) -> bool:
    """A pin may leave out the last inputs, such as a bias."""
    shardings = menu.strategies[index].inputs
    return tuple(shardings[i].splits for i in menu.tensor_inputs[: len(splits)]) == splits


def _objection(menu: Menu, splits: Splits) -> str:
    if len(splits) > len(menu.tensor_inputs):
        return f"it has only {len(menu.tensor_inputs)} tensor inputs"
    for number, (position, counts) in enumerate(zip(menu.tensor_inputs, splits, strict=False)):
        shape = static_shape(menu.input_types[position])
        if len(counts) != len(shape):
            return f"input {number} has {len(shape)} dims to split, not {len(counts)}"
        for axis, (dim, count) in enumerate(zip(shape, counts, strict=True)):
            if dim % count:
                return f"{count} does not divide dim {axis} of input {number}, which is {dim}"
        if menu.devices % (parts := math.prod(counts)):
            return f"{parts} slices of input {number} do not divide {menu.devices} devices"
        for axis, count in enumerate(counts):
            if count > 1 and all(s.inputs[position].cuts[axis].size == 1 for s in menu.strategies):
                return f"the operator needs dim {axis} of input {number} whole"
    return (
        "dims that the inputs share must be split alike, other pins must agree, and the slices of "
        f"all dims together must divide {menu.devices} devices"
    )


def _first_weight(node: Node) -> str | None:
    return next(filter(None, facts.parameter_names(node)), None)


def _weight_keys(node: Node) -> list[str]:
    """MindSpore knows an operator by its primitive and a weight. It uses the first key."""
    if (name := _first_weight(node)) is None:
        return []
    primitives = [_WITHOUT_BIAS.get(type(node.op), type(node.op).__name__), node.op_type]
    if node.graph is not None and node.graph.opset is None and node.source is not None:
        primitives.reverse()  # The file itself is MindSpore's.
    return [f"{primitive}_{name}" for primitive in primitives]


def strategy_file(space: Space, choice: Choice, model: Graph) -> dict[str, Any]:
    """What MindSpore's `strategy_ckpt_config` loads. It names no weight that folding made."""
    known = {value.name for value in model.constants} | cells(model).keys()
    strategies, shardings = {}, {}
    for node, station in space.stations.items():
        for key in _weight_keys(node)[:1] if _first_weight(node) in known else ():
            splits = station.menu.splits(space.strategy(node, choice))
            listed = [
                list(counts) for counts in splits[: 2 if type(node.op) in _WITHOUT_BIAS else None]
            ]
            strategies[key] = {"stage": 0, "parallel_strategy": listed}
    for value in space.graph.constants:
        if value.trainable and value.name and value.name in known:
            matrix, axes = space.held[value].under(choice).to_map(space.devices)
            shardings[value.name] = {
                "dev_matrix": list(matrix),
                "tensor_map": list(axes),
                "tensor_shape": list(static_shape(value.type)),
                "field": 0,
                "opt_weight_shard_step": 0,
                "opt_weight_shard_size": 0,
            }
    return {
        "current_stage": 0,
        "parallel_strategy_item": strategies,
        "parallel_layout_item": shardings,
    }
