"""The CPU runtimes that the emulator is timed against, and how all sides take turns."""

import os
import statistics
import sys
import time
from functools import partial

# Importing openvino reports to Intel, unless its telemetry package cannot be imported.
sys.modules["openvino_telemetry"] = None
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime  # noqa: E402
import openvino  # noqa: E402

THREADS = 2
VERSIONS = f"onnxruntime {onnxruntime.__version__}, OpenVINO {openvino.__version__.split('-')[0]}"


def onnxruntime_call(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    for name, size in _open_dims(model, inputs).items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return partial(session.run, None, {x.name: inputs[x.name] for x in session.get_inputs()})


def _open_dims(model, inputs):
    """The size of each named dim, unless the model gives one name to several sizes."""
    import onnx

    sizes = {}
    for port in onnx.load(model, load_external_data=False).graph.input:
        if port.name in inputs:
            for dim, size in zip(
                port.type.tensor_type.shape.dim, inputs[port.name].shape, strict=False
            ):
                sizes.setdefault(dim.dim_param, set()).add(size)
    return {name: min(found) for name, found in sizes.items() if name and len(found) == 1}


def openvino_call(model, inputs):
    """Left alone, OpenVINO would compute in bfloat16 or float16 where the CPU can."""
    core = openvino.Core()
    graph = core.read_model(model)
    fed = {port.any_name: inputs[port.any_name] for port in graph.inputs}
    graph.reshape({name: openvino.PartialShape(list(x.shape)) for name, x in fed.items()})
    hints = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(graph, "CPU", hints).create_infer_request()
    return lambda: request.infer(fed, share_inputs=True, share_outputs=True).to_tuple()


def peer_calls(model, inputs):
    """By peer, a function that runs the ONNX file on these inputs and gives its outputs in order.

    Each peer has all its optimisations, and is told the inputs' shapes beforehand.
    """
    return {
        "onnxruntime": onnxruntime_call(str(model), inputs),
        "OpenVINO": openvino_call(str(model), inputs),
    }


def wait_for_idle_threads():
    """The peers' workers spin after a call, which would slow the next side."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def in_turns(calls, rounds, seconds):
    """Each call's time: the mean over its turns of each turn's median.

    A shared host's cores have a fast and a slow pace, and one median of all the calls could fall on
    either. Each turn begins with an untimed call. A call that returns a float has timed itself.
    """
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, medians in zip(calls, times, strict=True):
            wait_for_idle_threads()
            call()
            taken, deadline = [], time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                result = call()
                taken.append(result if type(result) is float else time.perf_counter() - start)
            medians.append(statistics.median(taken))
    return [statistics.fmean(medians) for medians in times]
