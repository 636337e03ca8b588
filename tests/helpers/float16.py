"""A float16 simulation that shares no code with mspy: onnxruntime, with Clips and Casts added."""

import onnx
from helpers.onnx_text import oracle
from onnx import TensorProto, helper


def simulated(model, inputs, kept):
    """The outputs when every node but the kept ones saturates and rounds its inputs and results."""
    model = onnx.shape_inference.infer_shapes(model)
    graph, nodes = model.graph, []
    infos = [*graph.input, *graph.value_info, *graph.output]
    floats = {x.name for x in infos if x.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {x.name for x in graph.initializer if x.data_type == TensorProto.FLOAT}
    for name, limit in ("least", -65504), ("most", 65504):
        graph.initializer.append(helper.make_tensor(name, TensorProto.FLOAT, [], [limit]))

    def round_to_half(source, target):
        nodes.append(helper.make_node("Clip", [source, "least", "most"], [f"{target}/held"]))
        nodes.append(
            helper.make_node("Cast", [f"{target}/held"], [f"{target}/half"], to=TensorProto.FLOAT16)
        )
        nodes.append(helper.make_node("Cast", [f"{target}/half"], [target], to=TensorProto.FLOAT))

    for number, node in enumerate(graph.node):
        idle = node.op_type in ("Constant", "Identity")
        rounded = () if idle or node.name in kept else floats
        for position, name in enumerate(node.input):
            if name in rounded:
                node.input[position] = f"input {number} {position}"
                round_to_half(name, node.input[position])
        nodes.append(node)
        for position, name in enumerate(node.output):
            if name in rounded:
                node.output[position] = f"output {number} {position}"
                round_to_half(node.output[position], name)
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(copies)
    return oracle(model, inputs)
