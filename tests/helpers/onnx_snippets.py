"""Models in ONNX's text syntax, with their constants written in place.

An argument may be `2` or `[0,-1]` (int64), `2.0` or `[1.0,inf]` (float32), `True`, any of these
after a dtype as in `float16:2.0`, or `weight[4,3]` for seeded floats from 0.5 to 2. An input
without a dtype is float32. The outputs are `y` and, if there is one, `z`.
"""

import math
import re

import numpy as np
from helpers.onnx_text import parse
from onnx import numpy_helper

_LITERAL = re.compile(r"(?:(\w+):)?(weight)?(\[\S*\]|-?[\d.][\de.+-]*|-?inf|True|False)")


def snippet(inputs, body, opset=17, functions=""):
    constants, rng = [], np.random.default_rng(0)

    def argument(text):
        if not (match := _LITERAL.fullmatch(text)):
            return text
        value = eval(match[3], {"inf": math.inf})
        array = rng.uniform(0.5, 2, value) if match[2] else np.array(value)
        array = array.astype(match[1] or ("float32" if array.dtype.kind == "f" else array.dtype))
        constants.append(numpy_helper.from_array(array, f"constant{len(constants)}"))
        return constants[-1].name

    body = re.sub(
        r"\(([^()]*)\)", lambda m: f"({', '.join(map(argument, m[1].split(', ')))})", body
    )
    inputs = re.sub(r"(?<!\w)\[", "float[", inputs)
    outputs = "y, z" if re.search(r"\bz(, \w+)* =", body) else "y"
    model = parse(f"g ({inputs}) => ({outputs}) {{ {body} }}\n{functions}", opset)
    model.graph.initializer.extend(constants)
    return model
