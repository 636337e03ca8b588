"""What the benchmark scripts share: the corpus, interleaved timing, and tables."""

import math
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ONNX_MODELS = ["resnet50", "minilm", "bert", "distilgpt2", "distilgpt2_dynamo", "vit", "t5_encoder"]
# Those of make_families.py, in the corpus's folder `extra`.
FAMILIES = [
    *("llama", "llama_opset23", "deberta", "convnext", "swin", "segformer", "unet", "yolo", "detr"),
    *("wav2vec2", "whisper", "lstm", "bert_float16", "bert_dynamic_int8", "resnet_qdq"),
]
MSPY = [sys.executable, "-m", "mspy"]


def corpus(name):
    """A file of the corpus, such as `onnx/bert.onnx`, in the folder that MSPY_CORPUS names."""
    path = Path(os.environ.get("MSPY_CORPUS", "corpus")) / name
    if not path.exists():
        sys.exit(f"{path} is missing: docs/benchmarks.md says how to build the corpus")
    return path


def corpus_inputs(model):
    import numpy as np

    return dict(np.load(corpus(f"onnx/{model}.inputs.npz")))


def interleaved(contenders, rounds=7, rest=0.0):
    """The median seconds of each function. They take turns, so that noise falls on all alike.

    `rest` lets one contender's spinning threads fall asleep before the next one starts.
    """
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, function in contenders.items():
            time.sleep(rest)
            started = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    anonymous_bytes: int  # The most that was seen of what no file backs. Only Linux tells.
    stdout: str


_MEASURE = """
import os, subprocess, sys, threading, time
def watch():
    while True:
        time.sleep(0.02)
        try:
            lines = [x for x in open(f"/proc/{child}/status") if x[:6] in ("RssAno", "RssShm")]
        except OSError:
            return
        seen.append(sum(int(line.split()[1]) for line in lines))
seen, start = [0], time.perf_counter()
child = (process := subprocess.Popen(sys.argv[2:])).pid
threading.Thread(target=watch, daemon=True).start()
_, status, usage = os.wait4(child, 0)
seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
print(*seconds, usage.ru_maxrss, max(seen), file=open(sys.argv[1], "w", 1))
os._exit(os.waitstatus_to_exitcode(status))
"""


def whole_process(command, allowed=(0,)):
    """Run a command, and give its time and its peak memory."""
    # A child's peak starts at its parent's size, so a small process stands in between.
    with tempfile.NamedTemporaryFile("r") as report:
        line = [sys.executable, "-S", "-c", _MEASURE, report.name, *map(str, command)]
        done = subprocess.run(line, capture_output=True, text=True)
        if done.returncode not in allowed:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr or done.stdout}")
        seconds, cpu, *kilobytes = report.read().split()
    return Usage(float(seconds), float(cpu), *(1024 * int(x) for x in kilobytes), done.stdout)


def geometric_mean(ratios):
    return math.exp(statistics.fmean(map(math.log, ratios)))


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cpu = names[0] if names else platform.machine()
    return f"{cpu}, {os.cpu_count()} cores, Python {platform.python_version()}"


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
