"""Running a graph exactly: node by node, in the model's own dtypes."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mspy import loops
from mspy.ir import Array, Graph, Node, Value, run_graph
from mspy.passes.inference import typed
from mspy.passes.inputs import Inputs, bind_inputs
from mspy.support.limits import memory_bytes, require_memory
from mspy.support.progress import track

Observer = Callable[[Node, list[Any], tuple[Any, ...]], None]

# For each graph that has run: its version then, and later the aligned form of each constant.
# Values are left out, since they refer back to the graph and would keep it alive.
_has_run: WeakKeyDictionary[Graph, tuple[int, list[Array] | None]] = WeakKeyDictionary()


def run(graph: Graph, inputs: Inputs = (), *, observe: Observer | None = None) -> dict[str, Any]:
    """The outputs by name, in order. `observe` sees each node with its arguments and results."""
    arguments, _ = bind_inputs([(x.name, x.type) for x in typed(graph).inputs], inputs)
    constants = _constants(graph)
    with np.errstate(all="ignore"):  # Inf and NaN are results like any other.
        results = run_graph(graph, arguments, track(graph.nodes, "running"), observe, constants)
    results = owned(results, [*arguments, *constants.values()])
    return dict(zip(graph.output_names, results, strict=True))


def owned(results: list[Any], given: list[Any]) -> list[Any]:
    """Kernels may give views of inputs and weights. The caller gets arrays of its own."""
    taken = {id(x if getattr(x, "base", None) is None else x.base) for x in given}
    return [_owned(x, taken) for x in results]


def _constants(graph: Graph) -> dict[Value, Any]:
    """The array to use for each constant.

    BLAS cannot read the misaligned weights of a mapped file. A first run copies each only while it
    is in use. A graph that runs again keeps the copies, if memory allows.
    """
    values = graph.constants
    arrays: list[Any] = [value.constant for value in values]
    version, aligned = _has_run.get(graph, (None, None))
    if version != graph.version:
        aligned = None
    elif aligned is None and sum(x.nbytes for x in arrays) < memory_bytes() // 4:
        aligned = [x if x.flags.aligned else loops.copy(x) for x in arrays]
    _has_run[graph] = graph.version, aligned
    return dict(zip(values, aligned or arrays, strict=True))


def _owned(result: Any, taken: set[int]) -> Any:
    if isinstance(result, list | tuple):
        return type(result)(_owned(member, {id(member)}) for member in result)
    if not isinstance(result, np.ndarray):
        return result
    root = result if result.base is None else result.base
    fresh = isinstance(root, np.ndarray) and root.flags.owndata and root.size == result.size
    if fresh and result.flags.c_contiguous and result.flags.writeable and id(root) not in taken:
        taken.add(id(root))
        return result
    require_memory(result.nbytes, "an output")
    return loops.copy(result)
