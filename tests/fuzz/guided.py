"""Coverage-guided fuzzing of one parser: guided.py TARGET CORPUS_DIR [libFuzzer options]

Needs atheris. Run it through .ci/sanitized, so that native code is checked too.
"""

import hashlib
import os
import random
import subprocess
import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))


def put_libfuzzer_first():
    """Start again with it preloaded, or AddressSanitizer's stubs would swallow all coverage."""
    preloaded = os.environ.get("LD_PRELOAD", "")
    if "asan" in preloaded and "libfuzzer" not in preloaded:
        archive = Path(atheris.path()) / "libclang_rt.fuzzer_no_main.a"
        library = Path(__file__).absolute().parents[2] / "build/sanitized/libfuzzer.so"
        if not library.exists():
            whole = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"]
            subprocess.run(["c++", "-shared", *whole, "-o", library], check=True)
        os.environ["LD_PRELOAD"] = f"{library} {preloaded}"
        os.environ["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
        os.execv(sys.executable, sys.orig_argv)


def main(name, folder, *options):
    put_libfuzzer_first()
    with atheris.instrument_imports(include=["mspy"]):
        from helpers import fuzz

        module = fuzz.target(name)
        Path(folder).mkdir(parents=True, exist_ok=True)
        for seed in module.seeds():  # Also imports, and so instruments, what is imported lazily.
            (Path(folder) / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
            fuzz.survive(module, seed)

    def mutate(data, most, seed):
        rng = random.Random(seed)
        if hasattr(module, "mutate") and rng.random() < 0.8:
            return module.mutate(data, rng)[:most]
        return atheris.Mutate(data, most)

    arguments = [sys.argv[0], folder, "-timeout=20", "-rss_limit_mb=4096", *options]
    atheris.Setup(arguments, lambda data: fuzz.survive(module, data), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
