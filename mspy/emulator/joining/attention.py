"""Finds the steps of a manifest that make up an attention."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Final, Literal, NamedTuple, TypeAlias

import numpy as np

from mspy.device import Format
from mspy.emulator.cube.attention import MOST_DEPTH, JoinedAttention, Stacked, broadcast_matrices
from mspy.emulator.manifest import (
    DenseArray,
    HostStep,
    KernelStep,
    Manifest,
    buffers_of,
    saturates,
)
from mspy.emulator.vector.operators import OPERATORS
from mspy.emulator.verifier import types_of
from mspy.ir.dtypes import FLOAT16, FLOAT32, Array
from mspy.tbe import Kernel, Node, Tensor

_PRODUCTS: Final = ("MatMul", "BatchMatMul")
_MOST_LEADING: Final = 6  # Steps between the first product and the softmax.

# What a value is to the softmax's result: the same, where that is NaN, or the same but there.
_Role: TypeAlias = Literal["weights", "nans"] | float


class Found(NamedTuple):
    attention: JoinedAttention
    members: list[int]  # Its steps, in order. No other step uses what they compute, but the last's.
    stages: dict[int, Tensor]  # The members that `bind_attention` takes, with what each is given.
    ports: list[int]  # The buffers of `bind_attention`'s ports.


class _Source(NamedTuple):
    stacked: Stacked
    buffers: tuple[int, ...]  # Of its pieces.
    steps: tuple[int, ...] = ()  # That only copy them.


def find_attentions(
    manifest: Manifest,
    kernels: Mapping[str, Kernel],
    nan_tests: Collection[str],
    weight: Callable[[KernelStep, int], Array | None],
) -> Iterator[Found]:
    """`nan_tests` are the keys of the host steps that are an IsNaN, and `weight` gives a step's
    input at a position, if that is a weight. The kernels have been bound, and so are sound."""
    softmaxes = {key for key, kernel in kernels.items() if _is_softmax(kernel)}
    if not softmaxes:
        return
    finder = _Finder(manifest, kernels, nan_tests, weight)
    for index, step in enumerate(manifest.steps):
        if isinstance(step, KernelStep) and step.kernel in softmaxes:
            yield from filter(None, [finder.around(index, step)])


def _is_matrices(tensor: Tensor) -> bool:
    fits = tensor.dtype == FLOAT16 and tensor.format in (Format.FRACTAL_NZ, Format.ND)
    return fits and len(tensor.ori_shape) >= 2 and tensor.size > 0


def _is_softmax(kernel: Kernel) -> bool:
    node, *others = kernel.nodes
    if (
        node.type != "Softmax"
        or others
        or not all(map(_is_matrices, kernel.inputs + kernel.outputs))
    ):
        return False
    return node.ints("axis", (-1,)) in ((-1,), (len(node.input(0).ori_shape) - 1,))


def _is_product(kernel: Kernel) -> bool:
    node = kernel.nodes[0]
    return (
        node.type in _PRODUCTS
        and _is_matrices(node.input(0))
        and _is_matrices(node.input(1))
        and node.optional_input(2) is None
        and not node.attr("transpose_x1", bool)
    )


def _read_once(kernel: Kernel, tensor: Tensor) -> bool:
    return sum(node.inputs.count(tensor) for node in kernel.nodes) == 1


def _layout(value: Tensor | DenseArray) -> object:
    """Alike for two views of a buffer that differ only in how they number its matrices."""
    if isinstance(value, DenseArray):
        return value.element, Format.ND, value.shape[-2:], value.nbytes
    return value.dtype, value.format, value.ori_shape[-2:], value.nbytes


class _Finder:
    def __init__(
        self,
        manifest: Manifest,
        kernels: Mapping[str, Kernel],
        nan_tests: Collection[str],
        weight: Callable[[KernelStep, int], Array | None],
    ) -> None:
        self._manifest, self._kernels = manifest, kernels
        self._nan_tests, self._weight = nan_tests, weight
        self._users: dict[int, list[int]] = defaultdict(list)  # The steps of each buffer.
        for index, step in enumerate(manifest.steps):
            for buffer in buffers_of(step):
                self._users[buffer].append(index)

    def around(self, index: int, softmax: KernelStep) -> Found | None:
        leaders, after = self._leaders(index, 0, _MOST_LEADING), self._followers(index, softmax)
        if leaders is None or after is None:
            return None
        (before, *_), (followers, guard) = leaders, after
        first, second = (self._kernel_step(i)[1].nodes[0] for i in (before, followers[-1]))
        if (
            first.input(0).ori_shape[-1] > MOST_DEPTH
            or second.attr("transpose_x2", bool)
            or len({math.prod(node.output().ori_shape[:-1]) for node in (first, second)}) > 1
        ):
            return None
        keys = self._source(before, in_pieces=first.attr("transpose_x2", bool))
        values = self._source(followers[-1], in_pieces=True)
        estimates = self._manifest.kernels[softmax.kernel].methods == ("estimate",)
        invalid = 0.0 if saturates(self._manifest.overflow, FLOAT16) else guard
        stages = {step: given for step, given in leaders.items() if given}
        stages[followers[-1]] = second.output()
        ports = [buffer for step in stages for buffer in buffers_of(self._manifest.steps[step])]
        return Found(
            JoinedAttention(keys.stacked, values.stacked, estimates, invalid),
            sorted([*keys.steps, *values.steps, *leaders, index, *followers]),
            stages,
            [*ports, *keys.buffers, *values.buffers],
        )

    def _leaders(self, index: int, position: int, most: int) -> dict[int, Tensor | None] | None:
        """The steps from a product up to this input of a step, each with the tensor that passes
        through it, or with None if it only changes the format."""
        reader, kernel = self._kernel_step(index)
        x, writer = kernel.inputs[position], self._producer(reader.inputs[position], index)
        if writer is None or x.dtype not in (FLOAT16, FLOAT32):
            return None
        kernel = self._kernel_step(writer)[1]
        first = kernel.nodes[0]
        if _layout(kernel.outputs[0]) != _layout(x):
            return None
        if _is_product(kernel):
            whole = first.output().ori_shape == kernel.outputs[0].ori_shape
            return {writer: first.output()} if whole else None
        computes = all(node.type in OPERATORS for node in kernel.nodes)
        if most and (computes or [node.type for node in kernel.nodes] == ["TransData"]):
            for at, given in enumerate(kernel.inputs):
                fits = given.ori_shape == kernel.outputs[0].ori_shape
                if fits and (earlier := self._leaders(writer, at, most - 1)):
                    return earlier | {writer: given if computes else None}
        return None

    def _kernel_step(self, index: int) -> tuple[KernelStep, Kernel]:
        step = self._manifest.steps[index]
        assert isinstance(step, KernelStep)
        return step, self._kernels[step.kernel]

    def _producer(self, buffer: int, reader: int) -> int | None:
        """The kernel step that computes nothing but this buffer, and that for one reader."""
        writer, *readers = self._users[buffer]
        step = self._manifest.steps[writer]
        private = self._manifest.buffers[buffer].space == "arena" and readers == [reader]
        alone = isinstance(step, KernelStep) and step.outputs == (buffer,) and writer < reader
        return writer if private and alone else None

    def _followers(self, index: int, softmax: KernelStep) -> tuple[list[int], float] | None:
        """The steps from the softmax up to the second product, and what they make of a NaN.

        Exports of PyTorch's attention put a constant in its place, for rows that are all masked.
        """
        held: dict[int, tuple[_Role, object]] = {}  # With its layout, by buffer.
        pending: list[int] = []
        followers: list[int] = []
        roles: list[_Role] | None = ["weights"]
        while roles is not None:
            step = self._manifest.steps[index]
            written = types_of(step, self._kernels)[1]
            for buffer, role, value in zip(step.outputs, roles, written, strict=True):
                writer, *readers = self._users[buffer]
                if writer != index or index in readers:
                    return None
                if self._manifest.buffers[buffer].space != "arena":
                    return None
                held[buffer] = role, _layout(value)
                pending = sorted({*pending, *readers})
            if not pending:
                return None
            followers.append(index := pending.pop(0))
            step = self._manifest.steps[index]
            if not isinstance(step, KernelStep | HostStep) or held.keys() & step.outputs:
                return None
            given = {}
            for buffer, value in zip(step.inputs, types_of(step, self._kernels)[0], strict=True):
                if buffer in held:
                    given[value], layout = held[buffer]
                    if layout != _layout(value):
                        return None
            if isinstance(step, HostStep):
                finds = step.key in self._nan_tests and list(given.values()) == ["weights"]
                roles = ["nans"] if finds else None
            elif _is_product(kernel := self._kernels[step.kernel]):
                a = kernel.nodes[0].input(0)
                if pending or list(given) != [a] or not _read_once(kernel, a):
                    return None
                return followers, math.nan if given[a] == "weights" else float(given[a])
            else:
                roles = self._roles(step, kernel, given)
        return None

    def _roles(
        self, step: KernelStep, kernel: Kernel, known: dict[Tensor | DenseArray, _Role]
    ) -> list[_Role] | None:
        """Those of a kernel's outputs, from those of its inputs."""

        def role_of(node: Node) -> _Role | None:
            roles = [None if x is None else known.get(x) for x in node.inputs]
            y = node.output()
            if y.ori_shape != node.input(0).ori_shape:
                return None
            if node.type == "TransData":
                return roles[0]
            if node.type == "Cast" and y.dtype in (FLOAT16, FLOAT32) and roles != ["nans"]:
                return roles[0]
            if node.type == "IsNan" and roles == ["weights"]:
                return "nans"
            if node.type != "Select" or roles != ["nans", None, "weights"] or y.dtype != FLOAT16:
                return None
            fill = node.input(1)
            if fill.size != 1 or fill.dtype != FLOAT16 or fill not in kernel.inputs:
                return None
            number = self._weight(step, kernel.inputs.index(fill))
            return None if number is None else float(number.item())

        for node in kernel.nodes:
            if (role := role_of(node)) is None:
                return None
            known[node.output()] = role
        return [known[y] for y in kernel.outputs]

    def _source(self, index: int, *, in_pieces: bool) -> _Source:
        """A product's right operand, from before it was put together and repeated for each head."""
        step, kernel = self._kernel_step(index)
        tensor = kernel.nodes[0].input(1)
        buffer = step.inputs[kernel.inputs.index(tensor)]
        matrices = np.arange(math.prod(tensor.ori_shape[:-2]))
        source = _Source(Stacked((tensor,), tuple(matrices.tolist())), (buffer,))
        while _read_once(kernel, tensor) and (writer := self._producer(buffer, index)) is not None:
            index, (step, kernel) = writer, self._kernel_step(writer)
            node, y = kernel.nodes[0], kernel.outputs[0]
            pieces = tuple(filter(None, node.inputs))
            alike = (y.ori_shape[-2:], y.size) == (tensor.ori_shape[-2:], tensor.size)
            if len(kernel.nodes) > 1 or not alike or not all(map(_is_matrices, (y, *pieces))):
                break
            if node.type == "BroadcastTo" and pieces[0].ori_shape[-2:] == y.ori_shape[-2:]:
                pieces = pieces[:1]
                matrices = broadcast_matrices(pieces[0].ori_shape, y.ori_shape)[matrices]
            elif not (in_pieces and _stacks_rows(node)):
                break
            if len({x.format for x in pieces}) > 1 or y.format is not tensor.format:
                break
            buffers = tuple(step.inputs[kernel.inputs.index(x)] for x in pieces)
            stacked = Stacked(pieces, tuple(matrices.tolist()))
            source = _Source(stacked, buffers, (*source.steps, index))
            if len(pieces) > 1:
                break
            tensor, buffer = pieces[0], buffers[0]
        return source


def _stacks_rows(node: Node) -> bool:
    rank = len(node.output().ori_shape)
    return node.type == "ConcatD" and node.attr("axis", int) in (-2, rank - 2)
