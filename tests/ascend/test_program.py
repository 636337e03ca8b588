import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.ascend import (
    assert_emulates,
    assert_same_bits,
    graph_of,
    inputs_for,
    labels,
    op,
    weight,
)

import mspy
from mspy.ascend import CompileError
from mspy.ir import TensorType, Value, symbol
from mspy.primitives.foreign import Foreign
from mspy.support.errors import FileError, InputError, LimitError, UsageError


def ranked(x):
    """A model with a product, a bool tensor and a node for the AI CPU."""
    y = op("ReLU", op("MatMul", x, weight(20, 7).astype(x.dtype)))
    return [*op("TopK", y, [3], name="top"), op("Greater", y, np.zeros(7, x.dtype))]


def ranked_model():
    return graph_of(ranked, x=TensorType(np.float16, (2, 20)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    graph, folder = ranked_model(), tmp_path_factory.mktemp("saved") / "out"
    program = mspy.compile(graph)
    program.save(folder)
    return graph, program, folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved[2], tmp_path / "copy")


def test_a_saved_program_gives_the_same_bits(saved, tmp_path):
    graph, program, folder = saved
    loaded = mspy.load_program(folder)
    assert loaded.summary == program.summary
    assert loaded.summary.aicpu == ["top"]
    assert_same_bits(assert_emulates(loaded, graph), program.run(inputs_for(graph)))
    loaded.save(tmp_path / "again")
    for name in "program.json", "weights.bin":
        assert (tmp_path / "again" / name).read_bytes() == (folder / name).read_bytes()


def test_the_emulator_runs_what_the_kernel_files_say(tmp_path):
    graph = graph_of(lambda x: op("Floor", x), x=(3,))
    mspy.compile(graph, fuse=False).save(tmp_path)
    (kernel,) = (tmp_path / "kernels").glob("floor_*")
    kernel.write_text(kernel.read_text().replace('"Floor"', '"Ceil"'))
    with pytest.raises(FileError, match=r"kernels/floor_\w+\.json has been changed"):
        mspy.load_program(tmp_path)
    edited(lambda _: None)(tmp_path)
    assert mspy.load_program(tmp_path).run([np.full(3, 0.5)])["y0"].tolist() == [1, 1, 1]


def test_kernels_whose_names_collide_get_a_file_each():
    def both(x, y, z, w):
        return op("Sub", op("ReLU", x), y), op("Sub", w, op("ReLU", z))

    graph = graph_of(both, **dict.fromkeys("xyzw", TensorType(np.float16, (5,))))
    program = mspy.compile(graph)
    names = [document["fusion_op_name"] for document in program.contents.documents.values()]
    assert len(names) == 2 and len(set(names)) == 1
    assert_emulates(program, graph)


def test_a_program_runs_on_several_threads_at_once(saved):
    graph, program, _ = saved
    inputs = [inputs_for(graph, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for given, outputs in zip(inputs, pool.map(program.run, inputs), strict=True):
            assert_same_bits(outputs, program.run(given))


def test_outputs_may_be_inputs_constants_twins_or_empty():
    def ends(x, empty):
        y = op("Neg", op("Concat", x, empty, axis=0))
        return [x, op("Reshape", x, [6]), Value.of(weight(2)), y, y, op("Neg", empty)]

    graph = graph_of(ends, x=(2, 3), empty=(0, 3))
    program = mspy.compile(graph)
    assert program.summary.aicpu == []
    assert_emulates(program, graph)


def test_values_of_no_fixed_size_stay_inside_one_host_step(tmp_path):
    def positive_sum(x):
        kept = op("Compress", x, op("Greater", x, np.zeros(9, np.float32)), name="pick")
        return op("Neg", op("ReduceSum", kept, name="sum"))

    graph = graph_of(positive_sum, x=(9,))
    mspy.compile(graph).save(tmp_path)
    program = mspy.load_program(tmp_path)
    assert program.summary.aicpu == ["pick", "sum"]
    assert "Compress+ReduceSum" in labels(program)
    assert_emulates(program, graph)


def test_every_node_that_cannot_be_compiled_is_listed():
    def hopeless(x):
        odd = Foreign(op_type="Odd", domain="com.example", opsets=(("com.example", 1),))
        found = op("Neg", op("NonZero", x, name="find"))
        return op("ReLU", odd(x)), found, op("TopK", x, [1], name="top")[0]

    with pytest.raises(CompileError, match="2 nodes cannot be compiled") as raised:
        mspy.compile(graph_of(hopeless, x=(4,)))
    assert [node.operator for node in raised.value.nodes] == ["com.example.Odd", "NonZero"]
    assert [node.node for node in raised.value.fallbacks] == ["top"]


def test_a_model_larger_than_the_chip_is_refused():
    graph = graph_of(lambda x: op("ReLU", x), x=(2**16, 2**16))
    with pytest.raises(LimitError, match=r"needs 34\.4 GB of device memory.*Ascend310 has 8 GB"):
        mspy.compile(graph, "Ascend310")


def open_model():
    shape = (symbol("batch"), symbol("length"), 20)
    return graph_of(lambda x: op("MatMul", x, weight(20, 7)), x=shape)


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({"input_shape": "x:-1,5,20", "dynamic_batch_size": "1, 4"}, [(1, 5, 20), (4, 5, 20)]),
        ({"input_shape": "x:-1,-1,20", "dynamic_dims": "1,5;2,17;"}, [(1, 5, 20), (2, 17, 20)]),
        ({"dynamic_dims": [(3, 1), (1, 3)]}, [(3, 1, 20), (1, 3, 20)]),
    ],
)
def test_profiles_share_weights_and_are_picked_by_shape(options, shapes, tmp_path):
    graph = open_model()
    mspy.compile(graph, **options).save(tmp_path)
    program = mspy.load_program(tmp_path)
    assert (len(program.variants), len(program.contents.weights)) == (2, 1)
    for shape in shapes:
        assert_emulates(program, graph, {"x": weight(*shape, scale=1)})
    with pytest.raises(InputError, match=r'no profile .* "x:9,9,20"'):
        program.run([weight(9, 9, 20)])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "open dims"),
        ({"dynamic_batch_size": "1,2", "dynamic_dims": "1;2"}, "exclude each other"),
        ({"input_shape": "x:1,5,20", "dynamic_batch_size": "1,2"}, "no input has an open dim"),
        ({"input_shape": "x:-1,-1,20", "dynamic_batch_size": "1,2"}, "dim 1 of `x` is open too"),
        ({"input_shape": "x:-1,5,20", "dynamic_batch_size": "4"}, "must be 2 to 100"),
        ({"input_shape": "x:-1,5,20", "dynamic_batch_size": "4,4"}, "all different"),
        ({"input_shape": "x:-1,5,20", "dynamic_batch_size": "1,0"}, "`0` .* not a positive size"),
        ({"dynamic_dims": "1,2;3"}, r"\[3\] does not have one size for each"),
    ],
)
def test_a_bad_profile_is_explained(options, words):
    with pytest.raises(UsageError, match=words):
        mspy.compile(open_model(), **options)


def edited(change, keep_checksum=False):
    def edit(folder):
        document = json.loads((folder / "program.json").read_text())
        if not keep_checksum:
            del document["crc32"]
        change(document)
        (folder / "program.json").write_text(json.dumps(document))

    return edit


def truncated(pattern):
    def edit(folder):
        path = min(folder.glob(pattern))
        path.write_bytes(path.read_bytes()[:-9])

    return edit


def first_manifest(document):
    return document["profiles"][0]["manifest"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (edited(lambda d: d.update(format_version=99)), "has format_version 99"),
        (edited(lambda d: d.pop("format_version")), "no valid `format_version`"),
        (edited(lambda d: d.update(profiles=[])), "must have profiles"),
        (edited(lambda d: d.update(host_graphs={})), "host step `top`"),
        (edited(lambda d: d["host_graphs"]["0"]["outputs"].pop()), "does not fit its graph"),
        (edited(lambda d: d["weights"][0].update(nbytes=2)), "of the weights"),
        (edited(lambda d: first_manifest(d).update(arena_bytes=64)), "of the arena"),
        (
            edited(lambda d: first_manifest(d)["kernels"].update({"../x": {"tensors": {}}})),
            "cannot be the name of a kernel file",
        ),
        (
            edited(lambda d: first_manifest(d)["steps"].reverse(), keep_checksum=True),
            "program.json has been changed",
        ),
        (truncated("program.json"), "is not JSON"),
        (truncated("kernels/*"), "is not JSON"),
        (truncated("weights.bin"), "bytes, and should have"),
        (lambda folder: (folder / "weights.bin").unlink(), "cannot read the weights"),
        (lambda folder: min(folder.glob("kernels/*")).unlink(), "cannot read"),
        (lambda folder: (folder / "program.json").unlink(), "has no program.json"),
    ],
)
def test_a_damaged_folder_is_refused(copy, damage, words):
    damage(copy)
    with pytest.raises(FileError, match=words):
        mspy.load_program(copy)


def test_the_checksums_overlook_spacing_and_line_endings(saved, copy):
    for path in copy.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=1), newline="\r\n")
    assert mspy.load_program(copy).summary == saved[1].summary


def test_saving_replaces_a_program_but_no_other_files(saved, copy):
    saved[1].save(copy)
    for stray in copy / "notes.txt", copy / "kernels" / "mine.json":
        stray.write_text("mine")
        with pytest.raises(FileError, match="did not write"):
            saved[1].save(copy)
        assert stray.read_text() == "mine"
        stray.unlink()


def test_a_branch_on_the_ai_cpu_keeps_its_weights_in_the_weights_file(tmp_path):
    def branch(seed):
        """Its result is of a shape of its own."""
        return graph_of(lambda x: op("MatMul", x, weight(20, 290 + seed, seed=seed)), x=(2, 20))

    def model(x, flag):
        y = op("If", flag, x, then_branch=branch(9), else_branch=branch(11))
        return op("ReduceMax", y, [1])

    graph = graph_of(model, x=(2, 20), flag=TensorType(bool, ()))
    mspy.compile(graph).save(tmp_path / "first")
    mspy.load_program(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "second" / "program.json").stat().st_size < 5000
    assert 48_000 <= (tmp_path / "second" / "weights.bin").stat().st_size < 49_000
    for flag in False, True:
        inputs = [weight(2, 20), np.array(flag)]
        assert_emulates(mspy.load_program(tmp_path / "second"), graph, inputs, tolerance=1e-6)
