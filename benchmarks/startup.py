"""What importing mspy adds to importing NumPy, and how soon the command line answers."""

import functools
import subprocess
import sys

from harness import MSPY, interleaved, machine, print_table

COMMANDS = {
    "`import numpy`": [sys.executable, "-c", "import numpy"],
    "`import numpy, mspy`": [sys.executable, "-c", "import numpy, mspy"],
    "`import numpy, mspy; mspy.load`": [sys.executable, "-c", "import numpy, mspy; mspy.load"],
    "`import onnx`": [sys.executable, "-c", "import onnx"],
    "`mspy --help`": [*MSPY, "--help"],
}


def main():
    print(machine())
    run = functools.partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    seconds = interleaved({name: functools.partial(run, c) for name, c in COMMANDS.items()}, 15)
    base = seconds["`import numpy`"]
    rows = [(name, f"{1e3 * each:.0f}", f"{each / base:.2f}") for name, each in seconds.items()]
    print_table(("whole process", "ms", "over NumPy's import"), rows)


if __name__ == "__main__":
    main()
