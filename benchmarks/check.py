"""`mspy check` on the corpus, as a whole process: its verdict, time and memory, and the fix."""

import json
import tempfile

from harness import MSPY, ONNX_MODELS, corpus, machine, print_table, whole_process


def check(model, *options):
    files = corpus(f"onnx/{model}.onnx"), "--inputs", corpus(f"onnx/{model}.inputs.npz")
    usage = whole_process([*MSPY, "check", *files, "--json", *options], allowed=(0, 1))
    return json.loads(usage.stdout), usage


def worst(outputs):
    output = max(outputs, key=lambda each: each["relative_distance"])
    return f"{output['cosine']:.5f}", f"{output['relative_distance']:.2g}"


def main():
    print(machine())
    rows, failed = [], []
    for model in ONNX_MODELS:
        report, usage = check(model)
        harmful = sum(each["harmful"] for each in report["overflows"])
        overflows = f"{harmful} / {len(report['overflows']) - harmful}"
        memory = usage.peak_bytes / corpus(f"onnx/{model}.onnx").stat().st_size
        verdict = "passes" if report["passed"] else "fails", *worst(report["outputs"])
        rows.append((model, *verdict, overflows, f"{usage.seconds:.1f}", f"{memory:.1f}"))
        failed += [] if report["passed"] else [model]
    outcome = "cosine", "distance"
    costs = "harmful / harmless overflows", "seconds", "peak memory / file"
    print_table(("model", "verdict", *outcome, *costs), rows)

    rows = []
    for model in failed:
        for chip in "Ascend310P3", "Ascend910B2":
            with tempfile.TemporaryDirectory() as folder:
                report, usage = check(model, "--soc_version", chip, "--fix", f"{folder}/keep.cfg")
            kept = f"{len(report['keep_dtype'])} of {len(report['nodes'])}"
            slower = f"{report['estimated_us_with_fix'] / report['estimated_us'] - 1:+.1%}"
            fixed = worst(report["outputs_with_fix"])
            rows.append((f"{model}, {chip}", kept, *fixed, slower, f"{usage.seconds:.1f}"))
    print_table(("with --fix", "nodes kept", *outcome, "estimated time", "seconds"), rows)


if __name__ == "__main__":
    main()
