"""A toolkit's version file, its libraries of parsers and its tables of kernels."""

import functools
import json

from helpers.fuzz import _json
from helpers.fuzz._parts import folder_of, packed, unpacked
from helpers.fuzz._text import mutator
from helpers.onnx_text import parse, read

import mspy
from mspy.ascend import Compiler, Target
from mspy.cann.parser import examine
from mspy.cann.toolkit import toolkit

MODEL = """g (float[1,1,4,4] x) => (y) <float[1,1,1,1] w = {2}> {
    a = Conv(x, w)  b = Exp(a)  y = Add(b, x)
}"""
PATHS = {
    "version": "opp/version.info",
    "parsers": "opp/built-in/framework/onnx/libops_all_onnx_plugin.so",
    "vendor": "opp/vendors/ours/framework/onnx/libcust_onnx_parsers.so",
    "core": "opp/built-in/op_impl/ai_core/tbe/config/ascend310p/aic-ascend310p-ops-info.json",
    "more": "opp/built-in/op_impl/ai_core/tbe/config/ascend310p/aic-ascend310p-ops-info-nn.json",
    "cpu": "opp/built-in/op_impl/aicpu/tf_kernel/config/tf_kernel.json",
}
MODES = "force_fp16", "allow_mix_precision", "must_keep_origin_dtype", "allow_fp32_to_fp16"


def kernel(dtypes, **more):
    return {"input0": {"dtype": dtypes}, "output0": {"dtype": dtypes}} | more


def seeds():
    tables = {
        "core": {
            "Exp": kernel("float16", precision_reduce={"flag": "false"}),
            "Add": kernel("float16, float,int32,bf16,bool", precision_reduce={"flag": "true"}),
        },
        "more": {"Conv2D": kernel("float16,int8", dynamicFormat={"flag": "true"})},
        "cpu": {"Exp": {"input0": {"type": "DT_FLOAT16,DT_DOUBLE"}}},
    }
    files = {
        "version": b"Version=7.6.0\nversion_dir=9.0.0",
        "parsers": b"\x7fELF\0ai.onnx::17::Add\0ai.onnx::17::Conv\0ai.onnx::13::Exp\0",
        "vendor": b"\0ai.onnx::17::Exp\0ours::1::Cast\0",
        **{name: json.dumps(table).encode() for name, table in tables.items()},
    }
    return [packed(files | {"mode": mode.encode()}) for mode in MODES]


_mutate_text = mutator(seeds())


def mutate(data, rng):
    files = {name: x for name, x in unpacked(data).items() if name in (*PATHS, "mode")}
    if not files:
        return rng.choice(seeds())
    name = rng.choice(list(files))
    is_table = name in ("core", "more", "cpu") and rng.random() < 0.5
    return packed(files | {name: (_json.mutate if is_table else _mutate_text)(files[name], rng)})


@functools.cache
def model():
    return mspy.infer(read(parse(MODEL)))


def consume(data):
    given = unpacked(data)
    mode = MODES[sum(given.get("mode", b"")) % len(MODES)]
    with folder_of({path: given[name] for name, path in PATHS.items() if name in given}) as home:
        target = Target.of("Ascend310P3", mode, cann_home=home)
        assert toolkit(home).release
        examine(model(), toolkit(home), target.chip)
        Compiler(model()).compile(target)
