"""How many of ONNX's node tests pass through `mspy.onnx_backend`, with and without the fallback.

python benchmarks/node_tests.py
"""

import sys
from pathlib import Path

import onnx
from harness import print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from helpers.node_tests import known_failure, outcomes


def main():
    native, through_onnx, failed = outcomes()
    print(f"onnx {onnx.__version__}")
    rows = [
        ["in all", len(native) + len(through_onnx) + len(failed)],
        ["that pass", len(native) + len(through_onnx)],
        ["that pass with the `onnx` fallback off", len(native)],
    ]
    print_table(["Node tests", "Count"], rows)
    reasons = [known_failure(name) or name for name in failed]
    print_table(
        ["Why the others fail", "Count"], [[r, reasons.count(r)] for r in sorted({*reasons})]
    )


if __name__ == "__main__":
    main()
