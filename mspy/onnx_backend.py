"""ONNX's backend interface over `mspy.run`. The module itself can be given where a backend is."""

from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from mspy.formats.onnx.reader import read_onnx
from mspy.ir import Graph
from mspy.passes.inference import infer
from mspy.passes.interpreter import run
from mspy.support.errors import UsageError

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):  # type: ignore[misc]
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._outputs = base.namedtupledict("Outputs", graph.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """The outputs, as a tuple that can also be indexed by name."""
        results = run(self.graph, inputs)
        return self._outputs(*(results[name] for name in self.graph.output_names))


class Backend(base.Backend):  # type: ignore[misc]
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise UsageError(f"mspy cannot run on the device `{device}`", hint='use "CPU"')
        return PreparedModel(infer(read_onnx(memoryview(model.SerializeToString()))))

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> Any:
        """Run one node, in the newest opset unless `opset_version` names another."""
        helper = onnx.helper
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, dict) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(array) for name, array in given.items()}
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = onnx.defs.onnx_opset_version() if node.domain in ("", "ai.onnx") else 1
        model = helper.make_model(
            helper.make_graph([node], "node", described, outputs),
            opset_imports=[helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))],
        )
        return cls.prepare(model, device).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
