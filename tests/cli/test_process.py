"""What only a process of its own can show: imports, signals and a disk that fills."""

import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

import mspy
from mspy.cli import execute
from mspy.precision.example import example

WRITERS = {
    "simplify": "simplify model.onnx out/model.onnx",
    "batch": "batch model.onnx out/model.onnx",
    "compile": "compile model.onnx -o out/program",
    "run": "run model.onnx --inputs in.npz --outputs out/y.npz",
    "check": "check model.onnx --inputs in.npz --html out/report.html",
    "shard": "shard model.onnx --devices 2 -o out/plan",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph, inputs = example()
    mspy.save(graph, "model.onnx")
    np.savez("in.npz", **inputs)
    (tmp_path / "out").mkdir()
    return tmp_path


def python(code, *arguments, **options):
    line = [sys.executable, "-B", "-c", code, *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, **options)


def written(folder):
    return {path: path.read_bytes() for path in folder.glob("out/**/*") if path.is_file()}


def test_the_common_commands_import_no_heavy_package():
    code = """import sys; from mspy.cli import execute
for line in sys.argv[1:]: assert execute(line.split()) < 2, line
sys.exit(sorted({"onnx", "ml_dtypes", "sympy", "google"} & sys.modules.keys()) or None)"""
    done = python(code, "inspect model.onnx", *WRITERS.values(), "run out/program --inputs in.npz")
    assert done.returncode == 0, done.stderr


def test_help_does_not_import_numpy():
    code = "import sys, mspy.cli; mspy.cli.execute(['--help']); sys.exit('numpy' in sys.modules)"
    assert python(code).returncode == 0


@pytest.mark.parametrize("line", WRITERS.values(), ids=WRITERS)
def test_a_full_disk_leaves_the_earlier_output(folder, line):
    execute(line.split())
    before = written(folder)
    done = python(
        "import mspy.cli; mspy.cli.main()",
        *line.split(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert done.returncode == 2 and "cannot write" in done.stderr, done.stderr
    assert before and written(folder) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_a_signal_in_the_middle_of_a_write_leaves_the_earlier_output(folder, number):
    execute(WRITERS["compile"].split())
    before = written(folder)
    code = f"""import os, signal, sys, mspy.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
def on_open(event, arguments):
    if event == "open" and str(arguments[0]).endswith("weights.bin") and "r" not in arguments[1]:
        os.kill(os.getpid(), {number:d})
sys.addaudithook(on_open)
mspy.cli.main()"""
    done = python(code, *WRITERS["compile"].split(), "--soc_version", "Ascend910A")
    assert done.returncode in (128 + number, -number) and "Traceback" not in done.stderr
    after = written(folder)
    assert after == before or (number == signal.SIGKILL and after.items() > before.items())
