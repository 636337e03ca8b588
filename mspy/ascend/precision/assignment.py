"""Which float dtype each kernel of a lowered graph computes in, by ATC's precision modes."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from mspy import kernels as k
from mspy import loops
from mspy.ascend.flow.boundary import widest
from mspy.ascend.flow.regions import RegionOp
from mspy.ascend.flow.updates import Update
from mspy.ascend.graph import (
    DeviceGraph,
    DeviceNode,
    DeviceValue,
    NodeSection,
    Notes,
    PortRounding,
    add_node,
    device_value,
    model_type,
    use_of,
)
from mspy.ascend.host import Declined, Exchange, HostCall, HostWork
from mspy.ascend.precision._copying import SectionCopier
from mspy.ascend.precision.naming import ascend_types, typed_name
from mspy.ascend.precision.policy import ORIGIN, Policy, custom_row
from mspy.ascend.target import Target
from mspy.ascend.views import Rearrange, Reordering
from mspy.cann.node_types import data_dtype
from mspy.ir.dtypes import FLOAT16, FLOAT32, FLOATS, HALVES, DType
from mspy.kernels.storage import DeviceType
from mspy.kernels.use import Use, remembered

# Targets that differ only in the nodes that they name share policies, and so their answers.
_policy = functools.lru_cache(maxsize=1024)(Policy)


@remembered
def _assigned(use: Use, policy: Policy, wide: bool, *given: DeviceType) -> Use:
    """The lowered use in the device's dtypes, for inputs of these types."""

    def row(model: DType, arriving: DType) -> tuple[DType, DType]:
        chosen = policy.row(type(op), model, arriving)  # type: ignore[arg-type]
        return (FLOAT32, FLOAT32) if wide else chosen

    op, takes = use.op, [x.dtype for x in given]
    floats = [position for position, x in enumerate(given) if x.model in FLOATS]
    if isinstance(op, Rearrange):
        written = takes[0]
    elif isinstance(op, k.Cast):
        written = use.outputs[0].model
        if written in FLOATS:
            chosen = row(written, takes[0] if floats else written)[1]
            written = written if written in HALVES else chosen
        if written == takes[0]:  # The precision mode makes both ends alike.
            op = Rearrange.of(Reordering.of(given[0].shape))
    elif isinstance(op, Update) and floats:
        written = widest(takes[0], takes[2])
        if op.rounds:
            written = policy.row(k.TensorMove, given[0].model, written)[0]
        takes[0] = takes[2] = written
    elif isinstance(op, k.RecurrentKernel):  # Its products and its cell each choose a dtype.
        read, sums = policy.row(k.BatchMatMul, given[0].model, takes[0])
        if lack := op.lacks(use, read, policy.target.chip):
            raise Declined(lack, "let it be lowered")
        written, op = (
            policy.row(k.Add, given[0].model, sums)[1],
            op.replace(product_dtype=sums.name),
        )
        for position in floats:
            takes[position] = op.takes(position, read, written)
    elif isinstance(op, k.KernelOp) and floats:
        first = given[next((i for i in floats if not use.constant[i]), floats[0])]
        read, written = row(first.model, first.dtype)
        if lack := op.lacks(use, read, policy.target.chip):
            raise Declined(lack, "let it be lowered")
        for position in floats:
            takes[position] = op.takes(position, read, written)
    elif isinstance(op, k.KernelOp) and op.writes_half:
        written = FLOAT16
    else:
        return use
    inputs = tuple(x.with_dtype(dtype) for x, dtype in zip(given, takes, strict=True))
    outputs = tuple(y.with_dtype(written) if y.model in FLOATS else y for y in use.outputs)
    return op.at(inputs, outputs, use.constant)


# Gives the use of an If or a Loop whose inputs arrive in these types.
RegionStager: TypeAlias = Callable[[DeviceNode, list[DeviceType], Target], Use]


def assign_precision(
    lowered: DeviceGraph, target: Target, arriving: Sequence[DType], staged: RegionStager
) -> DeviceGraph:
    """A copy in the device's dtypes. A node that has no row in them goes to the AI CPU.

    The target's entries are all names of nodes. `arriving` has the dtypes of the inputs, where they
    are not the model's.
    """
    graph = DeviceGraph(lowered.name, source=Notes(lowered.source.returns))
    copier = _Assigner(graph, target, staged)
    graph.inputs = list(map(copier.twin, lowered.inputs))
    for x, dtype in zip(graph.inputs, arriving, strict=False):
        x.type = x.type.with_dtype(dtype)
    copier.walk(lowered.source.sections)
    graph.set_outputs(map(copier.twin, lowered.outputs), lowered.output_names)
    return graph


def _is_moved_by(section: NodeSection, obstacle: Declined) -> bool:
    """Views need no kernel. What lowering left to the AI CPU stays there, unless it is refused."""
    ops = [node.op for node in section.nodes]
    if isinstance(ops[0], HostCall):
        return obstacle.refused and len(ops[0].hosted.graph.nodes) == 1
    return not all(isinstance(op, Rearrange | RegionOp) for op in ops)


def _unclipped(x: DeviceValue, read: DeviceType) -> DeviceValue:
    """The constant with Inf where its cast overflows. Converting a weight clips only the finite."""
    if x.constant is None or read.dtype != FLOAT16 or x.dtype == FLOAT16:
        return x
    half = loops.cast(x.constant, FLOAT16)
    return device_value(x.name, x.type.with_dtype(FLOAT16), half) if np.isinf(half).any() else x


class _Assigner(SectionCopier):
    def __init__(self, graph: DeviceGraph, target: Target, staged: RegionStager) -> None:
        self.target, self.staged = target, staged
        self.general = target._replace(keep_dtype=(), customize_dtypes=())
        self.lines = {line.name: line for line in target.customize_dtypes}
        particular = bool(self.lines) or not target.is_weight_clip
        super().__init__(graph, set(target.keep_dtype), _assigned, particular)
        self.inside: dict[DeviceValue, DeviceValue] = {}  # Each as a composite kernel sees it.
        self.added: list[DeviceNode] = []  # For the section in hand.

    def policy_of(self, section: NodeSection, kept: bool) -> Policy:
        node, types = section.node, ascend_types(section.node)
        if any(isinstance(each.op, Update) for each in section.nodes):
            types = (k.TensorMove.cann,)  # Rows are copied into a state, whatever the operator.
        line = self.lines.get(typed_name(node)) if self.lines else None
        custom = line and custom_row(node, types, line)
        return _policy(self.general, types, data_dtype(node, types), kept, custom)

    def copy_section(self, section: NodeSection, policy: Policy) -> None:
        self.section, self.policy, self.inside, self.added = section, policy, {}, []
        if policy.obstacle and _is_moved_by(section, policy.obstacle):
            self.hand_to_host(section, policy.obstacle)
            return
        for each in section.nodes:
            if isinstance(each.op, RegionOp):  # To keep it is to keep all that it holds.
                inner = self.target._replace(mode=ORIGIN) if policy.kept else self.target
                self.add(each, self.staged(each, [self.twin(x).type for x in each.inputs], inner))
            else:
                self.copy(each)

    def copy(self, node: DeviceNode) -> None:
        inputs = list(map(self.twin, node.inputs))
        if isinstance(node.op, PortRounding):
            y = self.twins[node.output] = self.at_port(inputs[0])
            if node.output.source is not None and y.producer in self.added:
                y.name, y.source = node.output.name, node.output.source
            return
        wide = node in self.section.wide
        use = _assigned(node.source, self.policy, wide, *[x.type for x in inputs])
        if isinstance(node.op, Exchange):
            use = self.exchange(node, inputs)
        if wide and isinstance(use.op, Rearrange):
            wide = self.inside.get(inputs[0]) is inputs[0]
        elif wide and not (isinstance(use.op, k.Cast) and use.outputs[0].dtype in HALVES):
            # What a composite kernel reads is first rounded to the dtype of its ports.
            inputs = [self.entered(x) for x in inputs]
            use = _assigned(node.source, self.policy, wide, *[x.type for x in inputs])
        twin = self.add(node, use, inputs)
        if wide:
            self.inside.update((y, y) for y in twin.outputs)

    def add(self, node: DeviceNode, use: Use, inputs: Sequence[DeviceValue] = ()) -> DeviceNode:
        inputs = inputs or list(map(self.twin, node.inputs))
        if not self.policy.target.is_weight_clip:
            inputs = list(map(_unclipped, inputs, use.inputs))
        twin = add_node(self.graph, use, inputs, node.name, node.origins, node.outputs)
        self.added.append(twin)
        self.twins.update(zip(node.outputs, twin.outputs, strict=False))
        return twin

    def entered(self, x: DeviceValue) -> DeviceValue:
        if x not in self.inside:
            self.inside[x] = self.at_port(x)
        return self.inside[x]

    def at_port(self, y: DeviceValue) -> DeviceValue:
        if y.dtype != FLOAT32 or y.constant is not None:
            return y
        read = (x for node in self.added for x in node.inputs if x.constant is None)
        first = next((x for x in read if x.dtype in FLOATS), y)
        dtype = self.policy.row(k.Cast, y.type.model, first.dtype)[1]
        if dtype == y.dtype:
            return y
        node, use = self.section.node, use_of(k.Cast(), [y], [y.type.with_dtype(dtype)])
        self.added.append(add_node(self.graph, use, [y], node.name, node.origins))
        self.added[-1].output.name = f"{node.name}:{len(self.added) - 1}"
        return self.added[-1].output

    def exchange(self, node: DeviceNode, inputs: list[DeviceValue]) -> Use:
        collective = self.section.node
        kinds = {value: self.twin(x).type for value, x in self.section.inputs.items()}
        op = Exchange(hosted=HostWork([collective], kinds, [collective.output]))
        return use_of(op, inputs, [node.output.type.with_dtype(inputs[0].dtype)])

    def hand_to_host(self, section: NodeSection, why: Declined) -> None:
        """What was copied so far is left for dead."""
        node, read, results, own = section.node, section.inputs, section.results, section.nodes
        work = HostWork([node], {x: x.tensor for x in read}, list(results), why)
        work.flops = sum(each.op.flops(each.source) for each in own)
        op = section.hosted_as(why.reason, HostCall(hosted=work))
        inputs = list(map(self.twin, read.values()))
        kinds = [model_type(y.tensor.static_shape, y.dtype) for y in results]
        use = use_of(op, inputs, kinds, [x.dtype for x in read])
        call = add_node(self.graph, use, inputs, node.name, node.origins, list(results.values()))
        pairs = zip(results.values(), call.outputs, strict=True)
        self.twins.update((y, twin) for y, twin in pairs if y.producer in own)
