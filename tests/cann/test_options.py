"""ATC's options, as `check` takes them and hands them on."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers.atc import handed_to_atc
from helpers.onnx_text import parse, read

import mspy
from mspy.cann.aipp import Aipp
from mspy.cann.command import atc_command
from mspy.cann.kernel_modes import CustomDtypes
from mspy.cann.options import AtcOptions
from mspy.cli import execute
from mspy.porting.atc import target_of
from mspy.support.errors import ModelWarning

# The sum of 10s overflows float16 only in a long row.
SUMS = """g (float[n,m] x) => (y) <float ten = {10}, int64[1] last = {1}> {
    [sign] s = Sigmoid(x)  [scale] t = Mul(s, ten)  [sum] y = ReduceSum(t, last) }"""
IMAGES = "g (float[n,3,h,w] x) => (y) { [relu] y = Relu(x) }"
AIPP = "aipp_op { aipp_mode: static input_format: RGB888_U8 }"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Gives the status, the report, and the options of the command that it prints."""
    monkeypatch.chdir(tmp_path)
    Path("aipp.cfg").write_text(AIPP)

    def run(model, *arguments):
        onnx.save(parse(model), "m.onnx")
        status = execute(["check", "--model=m.onnx", "--json", *arguments])
        report = json.loads(capsys.readouterr().out)
        return status, report, report.get("atc") and handed_to_atc(report["atc"], tmp_path)

    return run


def saved(*shapes, dtype=np.float32):
    for k, shape in enumerate(shapes):
        np.save(f"{k}.npy", np.ones(shape, dtype))
    return ["--inputs", *(f"{k}.npy" for k in range(len(shapes)))]


def test_an_atc_line_comes_back_with_all_its_options(check):
    Path("modes.ini").write_text("Gelu=high_precision\n")
    Path("dtypes.cfg").write_text("relu::InputDtype:float16,OutputDtype:float16\n")
    given = {
        "framework": "5",
        "output": "out/模型_bs1",
        "soc_version": "Ascend310B4",
        "input_format": "NCHW",
        "input_shape": "x:-1,3,4,4",
        "dynamic_batch_size": "4,1",
        "precision_mode": "allow_fp32_to_fp16",
        "insert_op_conf": "aipp.cfg",
        "op_precision_mode": "modes.ini",
        "customize_dtypes": "dtypes.cfg",
        "op_select_implmode": "high_performance",
        "optypelist_for_implmode": "Sigmoid,Gelu",
        "is_weight_clip": "0",
        "out_nodes": "relu:0",
        "output_type": "relu:0:FP16",
        "log": "error",
        "enable_small_channel": "1",
        "debug_dir": "it's $(here) `a`;\n",
    }
    status, report, handed = check(IMAGES, *(f"--{name}={x}" for name, x in given.items()))
    assert (status, len(report["samples"])) == (0, 2)
    assert handed == given | {"model": "m.onnx"}


@pytest.mark.parametrize(
    "shapes",
    [
        ["--input_shape=x:1,-1", "--dynamic_dims=8;20000"],
        ["--dynamic_dims=1,8;1,20000"],
        ["--input_shape=x:1,8~20000"],
        ["--input_shape_range=x:[1,8~20000]"],
    ],
)
@pytest.mark.parametrize("is_seeded", [True, False])
def test_a_fault_in_the_last_profile_or_at_a_ranges_end_is_found(check, shapes, is_seeded):
    status, report, _ = check(SUMS, *shapes, *([] if is_seeded else saved((1, 8))))
    assert (status, [each["accurate"] for each in report["samples"]]) == (1, [True, False])


def test_a_range_may_start_below_what_the_model_takes():
    graph = read(parse("g (float[1,1,n] x) => (y) { y = MaxPool<kernel_shape=[7]>(x) }"))
    with pytest.warns(ModelWarning, match="x:1,1,8 stands for it"):
        assert mspy.check(graph, input_shape="x:1,1,1~50").passed


def test_a_stream_starts_anew_for_each_profile():
    graph = read(parse("g (float[n,4] x, float[n,4] s) => (y) { y = Add(x, s) }"))
    steps = [{"x": np.ones((1, 4))}] * 3
    report = mspy.check(graph, steps, feedback={"y": "s"}, dynamic_batch_size=[1, 2])
    assert report.passed and len(report.samples) == 6


@pytest.mark.parametrize(
    ("shapes", "more", "expected"),
    [
        ([(1, 3, 4, 4)] * 2, [], {"input_shape": "x:1,3,4,4"}),
        (
            [(2, 3, 4, 4), (1, 3, 4, 4)],
            [],
            {"input_shape": "x:-1,3,4,4", "dynamic_batch_size": "1,2"},
        ),
        (
            [(1, 3, 4, 4), (2, 3, 4, 6)],
            ["--input_format=NCHW"],
            {"input_shape": "x:-1,3,4,-1", "dynamic_dims": "1,4;2,6", "input_format": "ND"},
        ),
        (
            [(1, 4, 4, 3), (1, 4, 6, 3)],
            ["--insert_op_conf=aipp.cfg"],
            {"input_shape": "x:1,3,-1,-1", "dynamic_image_size": "4,4;4,6", "input_format": "NCHW"},
        ),
        (
            [(1, 4, 4, 3), (2, 4, 6, 3)],
            ["--insert_op_conf=aipp.cfg"],
            {"input_shape": "x:1~2,3,4,4~6"},
        ),
        ([(2, 3, 4, 4)], ["--input_shape=x:-1,3,4,4"], {"input_shape": "x:-1,3,4,4"}),
        (
            [(2, 3, 4, 4)],
            ["--input_shape=x:-1,3,4,4", "--soc_version=Ascend310B4"],
            {"input_shape": "x:2,3,4,4"},
        ),
    ],
)
def test_the_command_takes_every_sample(check, shapes, more, expected):
    dtype = np.uint8 if "aipp" in str(more) else np.float32
    status, _, handed = check(IMAGES, *more, *saved(*shapes, dtype=dtype))
    assert status == 0
    assert {k: x for k, x in handed.items() if k.startswith(("input", "dynamic"))} == expected


def test_the_shapes_are_known_even_where_nothing_can_be_run():
    graph = read(parse("g (float[n,4] x) => (float[n,4] y) { y = local.Mystery(x) }"))
    report = mspy.check(graph, [{"x": np.ones((n, 4))} for n in (1, 2)])
    assert (report.accurate, report.input_shape) == (None, "x:-1,4")


def test_a_sample_that_fits_no_profile_is_bad_input(check):
    status, report, _ = check(SUMS, "--input_shape=x:1,-1", "--dynamic_dims=4;8", *saved((1, 6)))
    assert status == 2 and "`0.npy` has the shapes x:1,6" in str(report)


def test_profiles_exclude_a_shape_that_the_data_decides():
    graph = read(parse("g (float[n] x) => (y) { [relu] r = Relu(x)  [find] y = NonZero(r) }"))
    with pytest.raises(mspy.Error, match="depends on the data, as that of `find`"):
        mspy.check(graph, dynamic_batch_size="1,2")
    assert mspy.check(graph, dynamic_batch_size="1,2", out_nodes="relu:0").passed
    assert mspy.check(graph, [{"x": np.ones(n)} for n in (2, 5)]).input_shape == "x:2~5"


def test_out_nodes_cut_a_fault_off():
    graph, x = read(parse(SUMS)), np.ones((1, 20000))
    assert not mspy.check(graph, x).passed
    report = mspy.check(graph, x, out_nodes="scale:0;s")
    assert report.passed and [y.name for y in report.outputs] == ["t", "s"]
    assert graph.output_names == ["y"]


def test_float16_at_the_ends_counts_even_where_all_else_is_float32():
    wide = {"soc_version": "Ascend910B2", "precision_mode": "must_keep_origin_dtype"}
    graph, x = read(parse(SUMS)), np.ones((1, 20000))
    assert mspy.check(graph, x, **wide).passed
    assert mspy.check(graph, x, output_type="FP16", **wide).accurate is False
    graph = read(parse("g (float[4] x) => (y) <float one = {1}> { y = Sub(x, one) }"))
    assert mspy.check(graph, np.full(4, 1.0001), **wide).passed
    assert mspy.check(graph, np.full(4, 1.0001), input_fp16_nodes="x", **wide).accurate is False


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dynamic_batch_size": "1,2", "dynamic_image_size": "4,4;6,6"}, "exclude each other"),
        ({"precision_mode": "force_fp16", "precision_mode_v2": "fp16"}, "exclude each other"),
        ({"dynamic_dims": "1,4,4;2,4,4", "insert_op_conf": Aipp()}, "exclude each other"),
        ({"dynamic_dims": "1,4,4;2,4,4", "input_format": "NCHW"}, "input_format ND"),
        ({"input_shape": "x:-1,3,4~8,4", "dynamic_batch_size": "1,2"}, "excludes ranges"),
        ({"input_shape": "x:1~4,3,4,4", "soc_version": "Ascend310B4"}, "takes no ranges"),
        ({"input_shape": "x:4~1,3,4,4"}, "is empty"),
        ({"input_shape": "x:-1,3,-1,4", "dynamic_image_size": "4,4;6,6"}, "height and width"),
        ({"input_shape": "x:1,3,-1,-1", "dynamic_image_size": "4;6"}, "each of the 2"),
        (
            {
                "input_shape": "x:1,3,-1,-1",
                "dynamic_image_size": "4,4;6,6",
                "insert_op_conf": Aipp(source_size=(4, 4)),
            },
            "excludes AIPP's crop",
        ),
        ({"insert_op_conf": Aipp(), "input_fp16_nodes": "x"}, "AIPP's bytes"),
        ({"input_fp16_nodes": "z"}, "does not have"),
        ({"optypelist_for_implmode": "Gelu"}, "needs a mode"),
        ({"op_select_implmode": "high_preformance"}, "did you mean `high_performance`"),
        ({"out_nodes": "relu:1"}, "index below 1"),
        ({"out_nodes": "rely:0"}, "did you mean `relu:0`"),
        ({"output_type": "fp16"}, "not understood"),
        ({"framework": 3}, "give 5"),
        ({"is_weight_clip": 2}, "give 1 or 0"),
        ({"input_shap": "x:1"}, "did you mean `input_shape`"),
        ({"cann_home": "nowhere"}, "not a CANN toolkit"),
    ],
)
def test_what_atc_refuses_is_refused(options, cause):
    with pytest.raises(mspy.Error, match=cause):
        mspy.check(read(parse(IMAGES)), **options)


@pytest.mark.parametrize("word", ["--enable_small_chanel=1", "--output=a b", "stray"])
def test_a_wrong_word_is_not_passed_on(check, word):
    assert check(IMAGES, word)[0] == 2


def test_an_option_that_is_not_emulated_says_so():
    with pytest.warns(ModelWarning, match="fusion_switch_file is passed on"):
        AtcOptions.of(fusion_switch_file="off.cfg", sparsity=0)


def test_the_kernels_options_reach_the_compiler(tmp_path):
    graph, x = read(parse(SUMS)), np.ones((1, 20000))
    (path := tmp_path / "dtypes.cfg").write_text("sum::InputDtype:float32,OutputDtype:float32")
    assert mspy.check(graph, x, customize_dtypes=path).passed
    with pytest.warns(ModelWarning, match="`GELU`.*did you mean `Gelu`"):
        target = target_of(AtcOptions.of(is_weight_clip=0, op_precision_mode={"GELU": "keep_fp16"}))
    assert (target.is_weight_clip, target.impl_modes) == (False, (("GELU", "keep_fp16"),))


def test_compile_takes_image_sizes(check):
    onnx.save(parse(IMAGES), "m.onnx")
    sizes = "--input_shape=x:1,3,-1,-1", "--dynamic_image_size=2,2;4,6"
    assert execute(["compile", "m.onnx", "-o", "out", *sizes]) == 0
    np.save("x.npy", x := np.full((1, 3, 4, 6), 2, np.float32))
    assert execute(["run", "out", "--inputs", "x.npy", "--outputs", "y.npz"]) == 0
    np.testing.assert_array_equal(np.load("y.npz")["y"], x)


def test_files_of_kernel_modes_are_read_as_people_save_them(tmp_path):
    modes, dtypes = tmp_path / "modes.ini", tmp_path / "dtypes.cfg"
    modes.write_text(
        "\ufeff# a\r\nGelu = high_precision\r\n  [ByNodeName]\r\n/A:0=keep_fp16 # b\r\n"
    )
    dtypes.write_text(
        "\ufeffa::b::InputDtype:float16,,int8,OutputDtype:float\r\n\r\nOpType::Relu:OutputDtype:int8"
    )
    options = AtcOptions.of(
        op_precision_mode=modes,
        customize_dtypes=dtypes,
        op_select_implmode="high_performance_for_all",
    )
    expected = {"*": "high_performance", "Gelu": "high_precision", "/A:0": "keep_fp16"}
    assert dict(options.impl_modes.pairs) == expected
    assert options.customize_dtypes == (
        CustomDtypes("a::b", ("float16", "", "int8"), ("float32",)),
        CustomDtypes("OpType::Relu", (), ("int8",)),
    )
    for option, text in options.file_texts().items():
        options.files[option].write_text(text)
    assert AtcOptions.of(**options.files).file_texts() == options.file_texts()
    modes.write_text("[DEFAULT]\nGelu=high_precision")
    with pytest.raises(mspy.Error, match="unknown section"):
        AtcOptions.of(op_precision_mode=modes)
    modes.write_text("\nGelu high_precision")
    with pytest.raises(mspy.Error, match="line 2 "):
        AtcOptions.of(op_precision_mode=modes)


def test_a_model_in_a_path_that_atc_refuses_is_copied_with_its_weights(tmp_path):
    model = tmp_path / "-it's\u3000$(a) \\n\n" / "my (1).onnx"
    (model.parent / "w x").mkdir(parents=True)
    proto = parse("g (float[2] x) => (y) { y = Add(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.save(proto, model, save_as_external_data=True, location="w x/w.bin", size_threshold=0)
    (link := tmp_path / "plain").symlink_to(model.parent)
    for path in model, link / model.name:
        command = atc_command(AtcOptions(), path)
        handed = handed_to_atc(command, tmp_path)
        assert command.isprintable() and handed["output"] == "my__1_"
        assert Path(handed["model"]).name == "model.onnx"
        assert mspy.run(mspy.load(handed["model"]), np.zeros(2))["y"].tolist() == [1, 2]
