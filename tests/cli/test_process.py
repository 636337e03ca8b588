"""What only a process of its own can show: imports, signals and a disk that fills."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mspy
from mspy.cli import execute
from mspy.cli.example import example

MAIN = "import mspy.cli; mspy.cli.main()"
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
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(line, text=True, timeout=120, **options)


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
        MAIN,
        *line.split(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert done.returncode == 2 and "cannot write" in done.stderr, done.stderr
    assert before and written(folder) == before


def signalled(number, event, suffix, line, disposition="signal.SIG_DFL", first=""):
    """Run a command that gets a signal, twice, at an audit event about a path."""
    code = f"""import os, signal, sys, mspy.cli
signal.signal(signal.SIGHUP, {disposition})
signal.signal(signal.SIGINT, signal.default_int_handler)
{first}
sent = []
def on_event(event, arguments):
    if sent and event in ("os.remove", "shutil.rmtree") and len(sent) < 2 or (
        not sent and event == "{event}" and any(str(x).endswith("{suffix}") for x in arguments)
    ):
        sent.append(event)
        os.kill(os.getpid(), {number:d})
sys.addaudithook(on_event)
mspy.cli.main()"""
    return python(code, *line.split())


@pytest.mark.parametrize(
    "number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr
)
def test_a_signal_in_the_middle_of_a_write_leaves_the_earlier_output(folder, number):
    execute(WRITERS["compile"].split())
    before = written(folder)
    line = f"{WRITERS['compile']} --soc_version Ascend910A"
    done = signalled(number, "open", ".partial/weights.bin", line)
    assert done.returncode in (128 + number, -number) and "Traceback" not in done.stderr
    after = written(folder)
    assert after == before or (number == signal.SIGKILL and after.items() > before.items())


def test_a_hangup_between_the_weights_and_their_model_leaves_neither(folder):
    small = "from mspy.formats.onnx import writer; writer.MAX_MESSAGE_BYTES = 20_000"
    line = WRITERS["simplify"]
    done = signalled(signal.SIGHUP, "os.rename", "out/model.onnx", line, first=small)
    assert (done.returncode, written(folder)) == (128 + signal.SIGHUP, {})
    done = signalled(signal.SIGHUP, "os.rename", "out/model.onnx", line, "signal.SIG_IGN", small)
    assert (done.returncode, len(written(folder))) == (0, 2), "nohup must go on working"


needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@needs_full_device
@pytest.mark.parametrize("line", ["inspect model.onnx --json", "--help"])
def test_output_that_fails_is_not_a_model_that_fails(line):
    reader, closed_pipe = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full:
        runs = [python(MAIN, *line.split(), stdout=out) for out in (full, closed_pipe)]
    os.close(closed_pipe)
    assert [done.returncode for done in runs] == [2, 128 + signal.SIGPIPE]
    assert "No space" in runs[0].stderr and "Traceback" not in runs[0].stderr + runs[1].stderr


@needs_full_device
def test_the_work_goes_on_when_only_stderr_fails(folder):
    with Path("/dev/full").open("w") as full:
        assert python(MAIN, *WRITERS["run"].split(), stderr=full).returncode == 0
    assert written(folder)


def test_a_bug_has_a_status_of_its_own():
    bug = "from mspy.primitives.contract.op import Op; Op.result_types = None"
    done = python(f"{bug}; {MAIN}", "inspect", "model.onnx", "--json")
    assert done.returncode == 70 and "TypeError" in done.stderr and "Traceback" in done.stderr
    assert json.loads(done.stdout)["error"]["code"] == "internal"
