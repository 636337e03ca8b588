"""`mspy shard`, its folder, and `mspy run` on that folder, alone and under mpiexec."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import highspy
import numpy as np
import pytest
from helpers import laws
from helpers.networks import inputs_for, transformer

import mspy
from mspy.cli import execute
from mspy.cli.shard import parse_bytes

PINS = {
    "MatMul_0": [[2, 1, 1], [1, 2]],
    "Softmax_0": [[1, 1, 4, 1]],
    "Gemm_0": [[1, 2], [2, 2]],
    "Gemm_1": [[1, 4], [4, 1]],
}


def shard(folder, *options, devices=4):
    line = ["shard", folder / "model.onnx", "--devices", devices, "-o", folder / "plan", *options]
    return execute(list(map(str, line)))


def run_line(folder):
    return [
        "run",
        f"{folder}/plan",
        "--inputs",
        f"{folder}/in.npz",
        "--outputs",
        f"{folder}/out.npz",
    ]


@pytest.fixture
def folder(tmp_path):
    graph = transformer(layers=1)
    mspy.save(graph, tmp_path / "model.onnx")
    inputs = inputs_for(graph)
    np.savez(tmp_path / "in.npz", x0=inputs[0], x1=inputs[1])
    np.savez(tmp_path / "expected.npz", **mspy.run(graph, inputs))
    (tmp_path / "pins.json").write_text(json.dumps(PINS), "utf-16")
    return tmp_path


@pytest.fixture
def sharded(folder):
    assert shard(folder, "--pin", folder / "pins.json") == 0
    (folder / "model.onnx").unlink()
    return folder


def outputs(folder, name="out"):
    return list(np.load(folder / f"{name}.npz").values())


def test_the_folder_runs_without_the_model(sharded):
    assert execute(run_line(sharded)) == 0
    laws.assert_same(outputs(sharded), outputs(sharded, "expected"), 1e-4)


def test_the_report(folder, capsys):
    assert shard(folder, "--pin", folder / "pins.json", devices=4) == 0
    text = capsys.readouterr().out
    for part in ("[[1,4],[4,1],[1]]", "caused by", "data parallel", "is proven optimal"):
        assert part in text


@pytest.mark.parametrize("cut_short", [False, True])
def test_a_plan_under_a_binding_limit_is_saved(folder, capsys, monkeypatch, cut_short):
    if cut_short:  # HiGHS runs out of time, with a bound that is nearly there.
        info, status = highspy.Highs.getInfo, highspy.HighsModelStatus.kTimeLimit
        monkeypatch.setattr(highspy.Highs, "getModelStatus", lambda _: status)
        monkeypatch.setattr(
            highspy.Highs,
            "getInfo",
            lambda solver: SimpleNamespace(mip_dual_bound=0.9999 * info(solver).mip_dual_bound),
        )
    limit = int(0.6 * mspy.shard(mspy.load(folder / "model.onnx"), 4).peak_memory_bytes)
    assert shard(folder, "--json", "--memory_limit", limit) == 0
    shown = json.loads(capsys.readouterr().out)
    assert shown["optimal"] is (not cut_short) is (shown["gap"] == 0)
    assert execute(run_line(folder)) == 0
    laws.assert_same(outputs(folder), outputs(folder, "expected"), 1e-4)


def test_json_output_serves_as_pins(folder, capsys):
    assert shard(folder, "--json", "--pin", folder / "pins.json", "--memory-limit", "1 MiB") == 0
    first = json.loads(capsys.readouterr().out)
    assert (first["optimal"], first["data_parallel_cost"]) == (True, None)
    assert first["peak_memory_bytes"] <= first["memory_limit"] == 2**20
    kinds = {each["collective"] for each in first["collectives"]}
    assert kinds >= {"AllGather", "AllToAll", "ReduceScatter"}
    for pins in (first["strategies"], first):
        (folder / "pins.json").write_text(json.dumps(pins))
        assert shard(folder, "--json", "--pin", folder / "pins.json") == 0
        assert json.loads(capsys.readouterr().out)["strategies"] == first["strategies"]
    shutil.copy(folder / "plan" / "strategy.json", folder / "pins.json")
    assert shard(folder, "--json", "--pin", folder / "pins.json") == 0
    assert json.loads(capsys.readouterr().out)["strategies"]["Gemm_1"][:2] == PINS["Gemm_1"]


@pytest.mark.parametrize(
    ("text", "nbytes"), [("123", 123), ("2e8", 2e8), (" 200MB", 2e8), ("1.5 GiB", 1.5 * 2**30)]
)
def test_sizes(text, nbytes):
    assert parse_bytes(text) == nbytes


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--memory_limit", "lots", "not a number of bytes"),
        ("--memory_limit", "1kB", "no plan fits"),
        ("--pin", "in.npz", "pin file"),
        ("--pin", "absent.json", "cannot read"),
        ("--soc_version", "Ascend1", "not a chip"),
    ],
)
def test_bad_options_write_nothing(folder, capsys, option, value, message):
    assert shard(folder, option, folder / value if option == "--pin" else value) == 2
    assert message in capsys.readouterr().err
    assert not (folder / "plan").exists()


def test_a_folder_with_other_files_is_kept(folder):
    assert shard(folder) == 0
    (folder / "plan" / "notes.txt").write_text("mine")
    assert shard(folder) == 2
    assert (folder / "plan" / "notes.txt").exists()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("plan.json", lambda x: x.replace(b'version": 1', b'version": 2'), "format_version 2"),
        ("plan.json", lambda x: x.replace(b'"stride": 1', b'"stride": 2'), "has been changed"),
        ("plan.json", lambda x: x[:-9], "is not JSON"),
        ("plan.json", lambda x: b"[]", "not a JSON object"),
        ("plan.json", lambda x: x.replace(b'version": 1', b'version": "1"'), "no valid `format"),
        ("plan.json", lambda x: b'{"format_version": 1}', "has been changed"),
        ("weights/4x1-rank3.bin", lambda x: x[::-1], "4x1-rank3.bin has been changed"),
        ("weights/whole.bin", lambda x: x + b"\0", "bytes, and should have"),
        ("weights/4x1-rank3.bin", lambda x: x[:-1], "4x1-rank3.bin has"),
    ],
)
def test_a_damaged_folder(sharded, capsys, name, change, message):
    path = sharded / "plan" / name
    path.write_bytes(change(path.read_bytes()))
    assert execute(run_line(sharded)) == 2
    assert message in capsys.readouterr().err


def test_a_rank_reads_only_its_own_slices(sharded):
    for rank in (0, 1, 2):
        (sharded / "plan" / "weights" / f"4x1-rank{rank}.bin").unlink()
    assert len(mspy.load_plan(sharded / "plan").rank_graph(3).inputs) == 2


def test_a_loaded_plan_saves_the_same_files(sharded):
    mspy.load_plan(sharded / "plan").save(sharded / "again")
    for path in (sharded / "plan").rglob("*.*"):
        assert (
            sharded / "again" / path.relative_to(sharded / "plan")
        ).read_bytes() == path.read_bytes()


def test_format_version_1_still_opens():
    plan = mspy.load_plan(Path(__file__).parent / "plan_v1")
    x = np.arange(64.0).reshape(4, 16) % 5
    u, v, w = (np.arange(256).reshape(16, 16) % n - n // 2 for n in (3, 5, 7))
    y = ((x @ w).clip(0) @ v + np.arange(16)).clip(0) @ u @ w
    results = plan.run({"x": x})
    assert np.array_equal(results["y"], y) and results["peak"] == y.max()
    assert plan.strategies["Gemm_0"] == ((1, 2), (2, 2), (2,))
    assert len({each.collective for each in plan.collectives}) == 4


def mpiexec(*lines):
    """A process on this machine for each command line."""
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if launcher is None:
        pytest.skip("there is no mpiexec")
    command = []
    for line, same in itertools.groupby(lines):
        command += [":", "-n", str(len(list(same))), sys.executable, "-m", "mspy", *line]
    return subprocess.run(
        [launcher, *command[1:]],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=Path(mspy.__file__).parents[1],
        env=os.environ | {"HYDRA_LAUNCHER": "fork", "MPIEXEC_TIMEOUT": "100"},
    )


def test_four_processes_give_the_bits_of_one(sharded):
    done = mpiexec(*[run_line(sharded)] * 4)
    assert (done.returncode, done.stderr.count("wrote")) == (0, 1), done.stderr
    alone = mspy.load_plan(sharded / "plan").run(dict(np.load(sharded / "in.npz")))
    laws.assert_same(outputs(sharded), list(alone.values()), 0)


def test_a_wrong_world_size(sharded):
    done = mpiexec(*[run_line(sharded)] * 2)
    assert done.returncode == 2
    assert "the plan is for 4 devices, but the MPI job has 2 ranks" in done.stderr


def test_a_failing_rank_ends_the_job(sharded):
    (sharded / "plan" / "weights" / "4x1-rank2.bin").unlink()
    done = mpiexec(*[run_line(sharded)] * 4)
    assert done.returncode != 0 and "timed out" not in done.stdout
    assert "4x1-rank2.bin" in done.stderr
    assert not (sharded / "out.npz").exists()


def test_a_rank_that_cannot_load_ends_the_job(folder):
    assert shard(folder, devices=2) == 0
    done = mpiexec(run_line(folder), ["run", f"{folder}/absent"])
    assert done.returncode != 0 and "timed out" not in done.stdout
    assert "absent" in done.stderr
