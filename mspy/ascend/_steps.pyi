from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, final

from mspy.ascend.flow.flattening import FlatGraph
from mspy.ascend.graph import DeviceValue, KernelLaunch
from mspy.emulator.manifest import Step
from mspy.emulator.methods import Method
from mspy.tbe import ProgramKernel

_Buffers: TypeAlias = Callable[[Iterable[DeviceValue]], tuple[int, ...]]

@final
class StepWriter:
    """`buffered` has the owner of each buffer, in order.

    `kernel_of` is asked once for launches that are alike. It also gets their methods, and numbers
    that are equal for groups whose nodes are connected alike.
    """

    steps: list[Step]
    launches: list[KernelLaunch]
    """That of each step, with its inputs in the order of the step's."""

    def __init__(
        self,
        flat: FlatGraph,
        buffered: Iterable[DeviceValue],
        kernel_of: Callable[[KernelLaunch, tuple[Method, ...], tuple[int, ...]], ProgramKernel],
    ) -> None: ...
    def write(self, own_step: Callable[[KernelLaunch, _Buffers, Sequence[range]], Step]) -> None:
        """`own_step` is for a launch that has no kernel JSON."""
