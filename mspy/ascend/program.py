"""A compiled model, to run on the emulator, to save and to load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mspy.ascend import folder
from mspy.ascend.emission import describe
from mspy.ascend.folder import Contents, Variant
from mspy.ascend.summary import Summary
from mspy.emulator.cache import KernelCache
from mspy.emulator.checkpoint import Checkpoint
from mspy.emulator.executable import Executable
from mspy.emulator.execution import Execution
from mspy.emulator.manifest import DenseArray
from mspy.emulator.state import State
from mspy.emulator.watchers import StepProfile
from mspy.ir import Array, Graph, TensorType, run_graph
from mspy.kernels import KernelOp
from mspy.passes.inputs import Inputs, bind_inputs, ordered_inputs
from mspy.primitives.math.logic import IsNan
from mspy.support.errors import InputError, UsageError
from mspy.support.files import StrPath
from mspy.tbe import dumps, singleop_json


class Program:
    """Kernels, weights and a plan for each profile. Several threads may run it at once."""

    def __init__(self, contents: Contents, cache: KernelCache | None = None) -> None:
        self.contents, self._cache = contents, cache or KernelCache()
        self._executables: dict[int, Executable] = {}

    @property
    def soc_version(self) -> str:
        return self.contents.soc_version

    @property
    def variants(self) -> Sequence[Variant]:
        """One for each profile, or just one."""
        return self.contents.variants

    @property
    def summary(self) -> Summary:
        """What a run costs. With profiles, that of the one that needs most memory."""
        summaries = (variant.summary for variant in self.variants)
        return max(summaries, key=lambda summary: summary.peak_memory_bytes)

    @property
    def input_names(self) -> list[str]:
        return [port.name for port in self.variants[0].manifest.inputs]

    @property
    def output_names(self) -> list[str]:
        return [port.name for port in self.variants[0].manifest.outputs]

    def new_state(self, values: Mapping[str, Any] | None = None) -> State:
        """The inputs that outputs feed, for `run` to read and update. Those not given are zeros."""
        if not isinstance(values, Mapping | None):
            raise UsageError("a state's values go by name", hint='write them as {"past": array}')
        manifest = self.variants[0].manifest
        state = State(manifest.states, manifest.overflow)
        for name, value in (values or {}).items():
            state[name] = value
        return state

    def run(
        self, inputs: Inputs = (), threads: int | None = None, state: State | None = None
    ) -> dict[str, Array]:
        """The outputs by name, in order. Arrays have the host's layout and the model's dtypes."""
        return self.start(inputs, threads, state).finish()

    def start(
        self, inputs: Inputs = (), threads: int | None = None, state: State | None = None
    ) -> Execution:
        """A run that is paused before its first step."""
        executable, arrays = self.bind(inputs)
        return executable.start(arrays, threads, state)

    def can_resume(self, checkpoint: Checkpoint) -> bool:
        """Whether a run of this program would have come to the same point."""
        return any(self.executable(i).can_resume(checkpoint) for i in self._profiles(checkpoint))

    def resume(self, checkpoint: Checkpoint, threads: int | None = None) -> Execution:
        """A run that is paused where the checkpoint was taken, perhaps from another program."""
        index = next(iter(self._profiles(checkpoint)), 0)
        return self.executable(index).resume(checkpoint, threads)

    def _profiles(self, checkpoint: Checkpoint) -> list[int]:
        if not isinstance(checkpoint, Checkpoint):
            raise UsageError(
                f"a {type(checkpoint).__name__} is not a checkpoint",
                hint="take one with `checkpoint()` of a run that `start` gave",
            )
        wanted = checkpoint.manifest.inputs
        return [i for i, variant in enumerate(self.variants) if variant.manifest.inputs == wanted]

    def profile(
        self, inputs: Inputs = (), threads: int | None = None, state: State | None = None
    ) -> tuple[dict[str, Array], list[StepProfile]]:
        """As `run`, with what each step took on the emulator."""
        executable, arrays = self.bind(inputs)
        outputs, steps = executable.profile(arrays, threads, state)
        return dict(zip(self.output_names, outputs, strict=True)), steps

    def bind(self, inputs: Inputs) -> tuple[Executable, list[Array]]:
        """The executable whose shapes fit the inputs, and the inputs as it takes them."""
        given = ordered_inputs(self.input_names, inputs)
        index = self._variant_for(given) if len(self.variants) > 1 else 0
        if (executable := self.executable(index)).takes(given):
            return executable, given
        ports = executable.manifest.inputs
        wanted = [(port.name, TensorType(port.element, port.shape)) for port in ports]
        return executable, bind_inputs(wanted, given)[0]

    def executable(self, index: int = 0) -> Executable:
        """The emulator's view of one variant."""
        if index not in self._executables:
            contents = self.contents
            manifest = contents.variants[index].manifest
            host = {key: _OnHost(graph) for key, graph in contents.host_graphs.items()}
            self._executables[index] = Executable(
                manifest,
                contents.documents,
                contents.weights,
                host=host,
                nan_tests={key for key, each in host.items() if each.is_nan_test},
                cache=self._cache,
            )
        return self._executables[index]

    def save(self, path: StrPath) -> None:
        """Write the folder, or replace an earlier one once all of the new one is written."""
        folder.write(self.contents, path)

    def singleop(self) -> list[dict[str, Any]]:
        """The distinct operators, as ATC's `--singleop` option reads them."""
        launches = [launch for variant in self.variants for launch in variant.launches]
        if not launches and self.summary.kernels:
            raise UsageError(
                "a loaded program cannot describe its operators", hint="compile the model again"
            )
        entries = singleop_json(
            describe(one) for one in launches if isinstance(one.nodes[0].op, KernelOp)
        )
        return list({dumps(entry): entry for entry in entries}.values())

    def _variant_for(self, given: Sequence[Any]) -> int:
        shapes = [tuple(getattr(x, "shape", None) or np.array(x, object).shape) for x in given]
        for index, variant in enumerate(self.variants):
            if [port.shape for port in variant.manifest.inputs] == shapes:
                return index
        ports = (
            DenseArray(name, "", shape)
            for name, shape in zip(self.input_names, shapes, strict=True)
        )
        known = " or ".join(shapes_text(variant.manifest.inputs) for variant in self.variants)
        raise InputError(
            f"no profile of the program has the input shapes {shapes_text(tuple(ports))}",
            hint=f"pad the inputs to {known}, or compile with another profile",
        )

    def __repr__(self) -> str:
        return f"<Program of {self.summary.kernels} launches for {self.soc_version}>"


def shapes_text(ports: Sequence[DenseArray]) -> str:
    """In the syntax of `--input_shape`."""
    return '"' + ";".join(f"{port.name}:{','.join(map(str, port.shape))}" for port in ports) + '"'


def load_program(path: StrPath) -> Program:
    """Open a compiled folder. Its weights are checked, and then stay mapped."""
    program = Program(folder.read(path))
    program.executable().prepare()
    return program


@dataclass(frozen=True)
class _OnHost:
    """Equal for one graph, so that programs can tell that they share a host step."""

    graph: Graph

    @property
    def is_nan_test(self) -> bool:
        graph = self.graph
        nodes = [(type(node.op), [*node.inputs], [*node.outputs]) for node in graph.nodes]
        return nodes == [(IsNan, [*graph.inputs], [*graph.outputs])]

    def __call__(self, inputs: list[Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in run_graph(self.graph, inputs)]
