"""ATC's options, several at once, with the INI, JSON and keep_dtype files that they name."""

import functools
import math

from helpers.fuzz._parts import folder_of, packed, unpacked
from helpers.fuzz._text import mutator
from helpers.onnx_text import parse, read

import mspy
from mspy.ascend import Compiler
from mspy.ascend.target import read_keep_dtype, read_mixlist
from mspy.cann.command import atc_command
from mspy.cann.options import AtcOptions, with_outputs
from mspy.checking.samples import Feeder
from mspy.porting.atc import target_of

MODEL = "g (float[n,3,h,w] x) => (y) { [negate] s = Neg(x)  [relu] y = Relu(s) }"
READERS = {
    "keep_dtype": read_keep_dtype,
    "modify_mixlist": read_mixlist,
    "op_precision_mode": str,
    "customize_dtypes": str,
}
CALLS = [
    {"input_shape": b"x:1,3,4,4", "keep_dtype": b"negate\r\nOpType::Relu", "is_weight_clip": b"0"},
    {"op_precision_mode": b"Gelu=high_precision\n[ByNodeName]\nrelu=keep_fp16 # b\n[ByOpType]"},
    {"op_select_implmode": b"high_precision", "optypelist_for_implmode": b"Relu,Neg"},
    {"customize_dtypes": b"relu::InputDtype:float16,,int8,OutputDtype:float\n# Note"},
    {"customize_dtypes": b"OpType::Relu:OutputDtype:float16", "precision_mode_v2": b"origin"},
    {
        "precision_mode": b"allow_mix_precision",
        "modify_mixlist": b'{"black-list": {"to-add": ["Neg"],\n"to-remove": []},"gray-list": {}}',
    },
    {"soc_version": b"Ascend910B2", "input_shape": b"x:1~4,3,2~-1,-1"},
    {"soc_version": b"Ascend910B2", "input_shape_range": b"x:[1~2,3,2,2];"},
    {"input_shape": b"x:1,3,-1,-1", "dynamic_image_size": b"2,2;4,6", "input_format": b"NCHW"},
    {"input_shape": b"x:-1,3,2,2", "dynamic_batch_size": b"1,2,8", "input_fp16_nodes": b"x;"},
    {"dynamic_dims": b"1,2,2;2,4,4", "input_format": b"ND", "framework": b"5", "log": b"info"},
    {"out_nodes": b"negate:0;y", "output_type": b"relu:0:UINT8", "input_shape": b"x:1,3,2,2"},
    {"output_type": b"FP16", "fusion_switch_file": b"switch.cfg", "input_hint_shape": b"0:[1]"},
]
OPTIONS = {name for call in CALLS for name in call}


def seeds():
    return list(map(packed, CALLS))


_mutate_text = mutator(seeds())


def mutate(data, rng):
    if rng.random() < 0.1:
        return packed(rng.choice(CALLS)) + data
    return _mutate_text(data, rng)


@functools.cache
def model():
    return read(parse(MODEL))


def options_of(given):
    files = {name: given[name] for name in given.keys() & READERS}
    with folder_of(files) as folder:
        # No word of a command line can hold a zero byte.
        words = {
            k: x.replace(b"\0", b"").decode(errors="surrogateescape") for k, x in given.items()
        }
        return AtcOptions.of(**words | {name: READERS[name](folder / name) for name in files})


def require_faithful_files(options):
    """What mspy writes for ATC says what it was given."""
    texts = {name: text.encode() for name, text in options.file_texts().items()}
    try:
        again = options_of(texts)
    except mspy.Error as error:
        raise AssertionError("mspy refuses what it wrote") from error
    assert again.impl_modes[2:] == options.impl_modes[2:]
    assert again.customize_dtypes == options.customize_dtypes
    assert (again.modify_mixlist or {}) == (options.modify_mixlist or {})


def consume(data):
    options = options_of({name: x for name, x in unpacked(data).items() if name in OPTIONS})
    require_faithful_files(options)
    assert atc_command(options._replace(files={}), "m.onnx").isprintable()
    target, feeder = target_of(options), Feeder(with_outputs(model(), options), options)
    shape = [abs(size) for size in feeder.cases[0].get("x", (1, 3, 2, 2))]
    if math.prod(shape) < 1e6:
        Compiler(mspy.infer(feeder.graph, {"x": shape})).compile(target)
