"""The two smallest real models. benchmarks/layouts.py covers the whole corpus."""

import numpy as np
from helpers.ascend import distance

import mspy


def compiled(corpus, name, **options):
    inputs = dict(np.load(corpus(f"onnx/{name}.inputs.npz")))
    (expected,) = np.load(corpus(f"onnx/{name}.expected.npz")).values()
    shapes = {key: array.shape for key, array in inputs.items()}
    program = mspy.compile(mspy.load(corpus(f"onnx/{name}.onnx")), input_shape=shapes, **options)
    assert program.summary.aicpu == []
    (actual,) = program.run(inputs).values()
    return program, actual, expected


def test_minilm_emulates_with_a_transdata_at_its_output_alone(corpus):
    program, actual, expected = compiled(corpus, "minilm")
    assert distance(actual, expected) < 0.01
    assert len(program.summary.conversions) == 1


def test_t5_shows_its_overflow_until_it_is_kept_in_float32(corpus):
    _, actual, expected = compiled(corpus, "t5_encoder")
    assert np.vdot(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected) < 0.1
    _, actual, expected = compiled(corpus, "t5_encoder", precision_mode="allow_fp32_to_fp16")
    assert distance(actual, expected) < 0.01
