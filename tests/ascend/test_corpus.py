"""Real models. benchmarks/layouts.py has the accuracy of the whole corpus."""

import numpy as np
import pytest
from helpers.ascend import distance

import mspy
from mspy.emulator import instruction_sets


def compiled(corpus, name, **options):
    inputs = dict(np.load(corpus(f"onnx/{name}.inputs.npz")))
    (expected,) = np.load(corpus(f"onnx/{name}.expected.npz")).values()
    shapes = {key: array.shape for key, array in inputs.items()}
    program = mspy.compile(mspy.load(corpus(f"onnx/{name}.onnx")), input_shape=shapes, **options)
    assert all("IsNaN" in name for name in program.summary.aicpu)  # The 310P has no such kernel.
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


@pytest.mark.parametrize(
    "name", ["resnet50", "minilm", "bert", "distilgpt2", "distilgpt2_dynamo", "vit", "t5_encoder"]
)
def test_every_thread_count_and_instruction_set_gives_the_same_bits(
    corpus, name, tmp_path, monkeypatch
):
    program, best, _ = compiled(corpus, name)
    inputs = dict(np.load(corpus(f"onnx/{name}.inputs.npz")))
    program.save(tmp_path)
    for isa, threads in (instruction_sets()[0], 1), *((isa, 2) for isa in instruction_sets()):
        monkeypatch.setenv("MSPY_ISA", isa)
        (actual,) = mspy.load_program(tmp_path).run(inputs, threads=threads).values()
        assert actual.tobytes() == best.tobytes(), (isa, threads)
