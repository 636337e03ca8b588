"""Parsed and bound kernels, kept so that a recompiled program does neither again."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Final, TypeAlias

from mspy.emulator.binding import Context, bind
from mspy.emulator.manifest import KernelFacts, Overflow
from mspy.emulator.plan import Binding
from mspy.ir.dtypes import Array
from mspy.tbe import read_kernel

_MOST_KERNELS: Final = 1024

# The bytes of some of a kernel's inputs, with None for one that is no weight.
_Assumed: TypeAlias = tuple[bytes | None, ...]


class CachedKernel:
    def __init__(self, document: Mapping[str, Any], facts: KernelFacts) -> None:
        self.source = document, facts
        self.kernel = read_kernel(document, facts.tensors, facts.outputs)
        # By the settings, by which inputs the binder asked about, and by the answers.
        self._bindings: dict[object, dict[tuple[int, ...], dict[_Assumed, Binding]]] = {}
        self.joined: dict[object, Binding] = {}  # Those of the joined launches that it ends.

    def binding(
        self, overflow: Overflow, isa: str, counting: bool, weight: Callable[[int], Array | None]
    ) -> Binding:
        """`weight` gives the value of the input at a position, if that is a weight."""

        def assumed(positions: tuple[int, ...]) -> _Assumed:
            return tuple(None if x is None else x.tobytes() for x in map(weight, positions))

        known = self._bindings.setdefault((overflow, isa, counting), {})
        for asked, bindings in list(known.items()):
            if found := bindings.get(assumed(asked)):
                return found
        inputs, context = self.kernel.inputs, self.context(overflow, isa, counting, weight)
        binding = Binding(bind(self.kernel, context), inputs + self.kernel.outputs)
        asked = tuple(i for i, x in enumerate(inputs) if x in context.consulted)
        known.setdefault(asked, {})[assumed(asked)] = binding
        return binding

    def context(
        self, overflow: Overflow, isa: str, counting: bool, weight: Callable[[int], Array | None]
    ) -> Context:
        inputs, facts = self.kernel.inputs, self.source[1]
        methods = dict(zip((node.name for node in self.kernel.nodes), facts.methods, strict=False))
        constants = {x: data for i, x in enumerate(inputs) if (data := weight(i)) is not None}
        return Context(
            overflow, isa, hf32=facts.hf32, counting=counting, constants=constants, methods=methods
        )


class KernelCache:
    """Holds the kernels that were used last. It holds no weights."""

    def __init__(self) -> None:
        self._named: Callable[[str], list[CachedKernel]]
        self._named = functools.lru_cache(_MOST_KERNELS)(lambda _: [])

    def get(self, key: str, document: Mapping[str, Any], facts: KernelFacts) -> CachedKernel:
        named = self._named(key)
        found = next((each for each in named if each.source == (document, facts)), None)
        if found is None:
            named.append(found := CachedKernel(document, facts))
        return found
