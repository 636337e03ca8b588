"""timm's pretrained MobileNetV3-Small as ONNX: make_mobilenet.py $MSPY_CORPUS/field/mobilenet.onnx

It is built from the checkpoint's tensors, with the batch norms folded. Needs huggingface-hub and
safetensors.
"""

import sys

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

REPO = "timm/mobilenetv3_small_100.lamb_in1k"
# The blocks of each stage, the stride of its first, and its activation.
STAGES = (
    (1, 2, "Relu"),
    (2, 2, "Relu"),
    (3, 2, "HardSwish"),
    (2, 1, "HardSwish"),
    (3, 2, "HardSwish"),
)


def build(weights):
    nodes, constants = [], []

    def node(kind, *inputs, name=None, **attributes):
        name, names = name or f"{kind}_{len(nodes)}", []
        for k, x in enumerate(inputs):
            if isinstance(x, np.ndarray):
                constants.append(numpy_helper.from_array(x, f"{name}.{k}"))
            names.append(constants[-1].name if isinstance(x, np.ndarray) else x)
        nodes.append(helper.make_node(kind, names, [f"{name}.out"], name, **attributes))
        return f"{name}.out"

    def conv(x, name, norm=None, stride=1):
        weight, bias = weights[f"{name}.weight"], weights.get(f"{name}.bias")
        if norm:
            gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
            weight = weight * gain[:, None, None, None]
            bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        size, group = weight.shape[-1], len(weight) if weight.shape[1] == 1 else 1
        window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return node("Conv", x, weight, bias, name=name, group=group, **window)

    def block(x, name, stride, activation):
        y, norms = x, (f"{name}.bn{k}" for k in (1, 2, 3))
        if expands := f"{name}.conv_pwl.weight" in weights:
            y = node(activation, conv(y, f"{name}.conv_pw", next(norms)))
        y = node(activation, conv(y, f"{name}.conv_dw", next(norms), stride))
        if f"{name}.se.conv_reduce.weight" in weights:
            gate = node("Relu", conv(node("GlobalAveragePool", y), f"{name}.se.conv_reduce"))
            gate = node("HardSigmoid", conv(gate, f"{name}.se.conv_expand"), alpha=1 / 6)
            y = node("Mul", y, gate)
        last = f"{name}.conv_pw" + "l" * expands
        y = conv(y, last, next(norms))
        same = len(weights[f"{last}.weight"]) == weights[f"{name}.conv_pw.weight"].shape[1]
        return node("Add", x, y) if same and stride == 1 else y

    y = node("HardSwish", conv("x", "conv_stem", "bn1", 2))
    for stage, (count, stride, activation) in enumerate(STAGES):
        for k in range(count):
            y = block(y, f"blocks.{stage}.{k}", 1 if k else stride, activation)
    y = node("HardSwish", conv(y, "blocks.5.0.conv", "blocks.5.0.bn1"))
    y = node("Flatten", node("HardSwish", conv(node("GlobalAveragePool", y), "conv_head")))
    head = weights["classifier.weight"], weights["classifier.bias"]
    node("Gemm", y, *head, name="classifier", transB=1)
    nodes[-1].output[0] = "logits"
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in [("x", (1, 3, 224, 224)), ("logits", (1, 1000))]
    ]
    graph = helper.make_graph(nodes, "mobilenet", *ports, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    onnx.save(build(load_file(hf_hub_download(REPO, "model.safetensors"))), sys.argv[1])
