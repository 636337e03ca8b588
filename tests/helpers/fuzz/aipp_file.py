"""The file of `--insert_op_conf`, and an image through what it says."""

import contextlib
import functools

from helpers.fuzz._parts import folder_of
from helpers.fuzz._text import mutator
from helpers.onnx_text import parse, read

import mspy
from mspy.cann.aipp_file import aipp_text, read_aipp
from mspy.cann.options import AtcOptions
from mspy.checking.samples import Feeder
from mspy.checking.seeding import seeded_samples

BLOCKS = [
    """input_format: YUV420SP_U8, src_image_size_w: 8, src_image_size_h: 6, crop: true,
    load_start_pos_w: 2, load_start_pos_h: 0, crop_size_w: 4, crop_size_h: 4, csc_switch: true,
    matrix_r0c0: 256, input_bias_0: 0, mean_chn_1: 9, min_chn_0: 0.5, var_reci_chn_2: 0.25""",
    """input_format: XRGB8888_U8, ax_swap_switch: true, padding: true, related_input_name: "x",
    left_padding_size: 1, top_padding_size: 2, padding_value: 2, rbuv_swap_switch: 1""",
    "input_format: RGB888_U8, csc_switch: true, matrix_r1c2: -9, output_bias_1: 128  # To YUV.",
    "input_format: YUV400_U8, related_input_rank: 1, resize: false",
]
MODEL = "g (float[{}] x, uint8[n,1,h,w] grey, float[2] b) => (y) {{ y = Relu(x) }}"
# The shape of `x`, and the options that go with it.
USES = [
    ("1,3,4,4", {"input_shape": "grey:1,1,4,4"}),
    ("n,4,4,3", {"input_shape": "x:2,4,4,3;grey:2,1,2,1", "input_format": "NHWC"}),
    ("n,3,h,w", {"input_shape": "x:1,3,-1,-1;grey:1,1,-1,-1", "dynamic_image_size": "2,2;4,6"}),
]


def seeds():
    blocks = [
        "aipp_op {\naipp_mode: static\n" + "\n".join(map(str.strip, block.split(","))) + "\n}\n"
        for block in BLOCKS
    ]
    return [text.encode() for text in (*blocks, blocks[0] + blocks[-1])]


mutate = mutator(seeds())


@functools.cache
def model(shape):
    return read(parse(MODEL.format(shape)))


def consume(data):
    with folder_of({"aipp.cfg": data}) as folder:
        path = folder / "aipp.cfg"
        text = aipp_text(aipps := read_aipp(path))
        path.write_text(text)
        try:
            assert aipp_text(read_aipp(path)) == text
        except mspy.Error as error:
            raise AssertionError("mspy refuses what it wrote") from error
    for shape, others in USES:
        with contextlib.suppress(mspy.Error):
            feeder = Feeder(model(shape), AtcOptions.of(**others)._replace(aipp=aipps).verified())
            if all(max(aipp.source_size) < 300 for aipp in aipps):  # A larger image is only slow.
                feeder.feed(seeded_samples(feeder)[0], {}, {})
