"""`mspy simplify` beside onnxsim, onnxslim and onnxscript, each as a whole process.

python benchmarks/simplify.py [MODEL ...] [--peers [PEER ...]]

Needs the peers installed. torch is hidden from them, since importing it would only slow them.
"""

import argparse
import statistics
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
from harness import MSPY, ONNX_MODELS, corpus, geometric_mean, machine, print_table, whole_process
from onnx_runs import run, sized_inputs

PEERS = {
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(given))[0], out)",
    "onnxslim": "import onnxslim; onnxslim.slim(given, out)",
    "onnxscript": "import onnx_ir as ir, onnxscript.optimizer as o;"
    "ir.save(o.optimize(ir.load(given)), out)",
}
PREAMBLE = "import sys; sys.modules['torch'] = None; given, out = sys.argv[1:];"


def count_nodes(graph):
    inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return sum(node.op_type != "Constant" for node in graph.node) + sum(map(count_nodes, inner))


def measure(command, given, out, rounds=1):
    usages = []
    for _ in range(rounds):
        out.unlink(missing_ok=True)
        usages.append(whole_process([*command, given, out]))
    return {
        "seconds": statistics.median(usage.seconds for usage in usages),
        "memory": max(usage.peak_bytes for usage in usages),
        "bytes": out.stat().st_size,
        "nodes": count_nodes(onnx.load(out).graph),
    }


def largest_error(name, given, out):
    """Relative to the largest value of the original's output, where that passes 1."""
    onnx.checker.check_model(out)
    feeds = sized_inputs(name)
    return max(
        np.abs(actual - expected).max() / np.abs(expected).max(initial=1)
        for ours, theirs in zip(run(out, feeds), run(given, feeds), strict=True)
        for actual, expected in zip(ours, theirs, strict=True)
    )


def compare(name, peers):
    given = corpus(f"onnx/{name}.onnx")
    results = {"given": {"bytes": given.stat().st_size}}
    results["given"]["nodes"] = count_nodes(onnx.load(given).graph)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out.onnx"
        for peer in peers:
            results[peer] = measure([sys.executable, "-c", PREAMBLE + PEERS[peer]], given, out)
        results["mspy"] = measure([*MSPY, "simplify"], given, out, rounds=3)
        results["mspy"]["error"] = largest_error(name, given, out)
    return results


def show(results, field, title, spell, last=None):
    """One table. `last` is a further column's title and how to work it out."""
    tools = [tool for tool, figures in next(iter(results.values())).items() if field in figures]
    rows = [[name, *(spell(each[t][field]) for t in tools)] for name, each in results.items()]
    if last:
        ratios = [last[1]({t: each[t][field] for t in tools}) for each in results.values()]
        rows = [[*row, f"{ratio:.2f}"] for row, ratio in zip(rows, ratios, strict=True)]
        rows.append(["geometric mean", *[""] * len(tools), f"{geometric_mean(ratios):.2f}"])
    print_table([title, *tools, *(last or ())[:1]], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=ONNX_MODELS)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    options = parser.parse_args()
    peers = options.peers
    print(", ".join([machine(), *(f"{peer} {version(peer)}" for peer in peers)]))
    results = {name: compare(name, peers) for name in options.models}
    fewest = "Of the best peer's", lambda n: n["mspy"] / min(n[peer] for peer in peers)
    faster = "Times as fast as onnxsim", lambda seconds: seconds["onnxsim"] / seconds["mspy"]
    show(results, "nodes", "Nodes", str, peers and fewest)
    show(results, "seconds", "Seconds", "{:.2f}".format, ("onnxsim" in peers and faster) or None)
    show(results, "memory", "Peak memory, MB", lambda size: f"{size / 1e6:.0f}")
    show(results, "bytes", "File, MB", lambda size: f"{size / 1e6:.3f}")
    show(results, "error", "Largest error, at two sizes", "{:.0e}".format)


if __name__ == "__main__":
    main()
