"""Coverage-guided fuzzing of one parser: guided.py TARGET CORPUS_DIR SECONDS [libFuzzer options]

SECONDS are of CPU time, so a busy machine does not shorten a run. It needs atheris, Cython and
clang. Run it through .ci/sanitized to have native code checked too.
"""

import hashlib
import importlib.util
import os
import random
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import atheris

ROOT = Path(__file__).absolute().parents[2]
BUILD = ROOT / "build/fuzz"
SLOW_SECONDS = 10
sys.path.insert(0, str(ROOT / "tests"))


def put_libfuzzer_first():
    """Start again with it preloaded: the decoders call it, and ASan's stubs must not answer."""
    preloaded, library = os.environ.get("LD_PRELOAD", ""), BUILD / "libfuzzer.so"
    if str(library) not in preloaded:
        if not library.exists():
            archive = Path(atheris.path()) / "libclang_rt.fuzzer_no_main.a"
            whole = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"]
            subprocess.run(["c++", "-shared", *whole, "-o", library], check=True)
        # libFuzzer looks for a custom mutator only once, as it is loaded.
        mutator = importlib.util.find_spec("atheris.custom_mutator").origin
        os.environ["LD_PRELOAD"] = f"{mutator} {library} {preloaded}"
        os.environ["ASAN_OPTIONS"] = os.getenv("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        os.execv(sys.executable, sys.orig_argv)


class CountingDecoders:
    """Imports each Cython module of `mspy.formats` from a build that counts its edges."""

    def find_spec(self, name, *_):
        source = ROOT / f"{name.replace('.', '/')}.pyx"
        if not (name.startswith("mspy.formats.") and source.exists()):
            return None
        checks = "address,undefined" if "asan" in os.environ["LD_PRELOAD"] else "undefined"
        code, library = BUILD / f"{name}.c", BUILD / f"{name}.{checks}.so"
        if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
            flags = [
                f"-fsanitize=fuzzer-no-link,{checks}",
                "-fsanitize-trap=undefined",
                "-O1",
                "-g",
            ]
            headers = "-I", sysconfig.get_path("include")
            for command in (
                [sys.executable, "-m", "cython", "-3", "-I", ROOT, source, "-o", code],
                ["clang", "-c", "-fPIC", *flags, *headers, code, "-o", code.with_suffix(".o")],
                ["clang", "-shared", code.with_suffix(".o"), "-o", library],
            ):
                subprocess.run(command, check=True, env=os.environ | {"LD_PRELOAD": ""})
        return importlib.util.spec_from_file_location(name, library)


def main(name, folder, seconds, *options):
    BUILD.mkdir(parents=True, exist_ok=True)
    put_libfuzzer_first()
    with atheris.instrument_imports(include=["mspy"]):
        sys.meta_path.insert(0, CountingDecoders())
        from helpers import fuzz

        module = fuzz.target(name)
        Path(folder).mkdir(parents=True, exist_ok=True)
        for seed in module.seeds():  # Also imports, and so instruments, what is imported lazily.
            (Path(folder) / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
            fuzz.survive(module, seed)
    start, runs = time.process_time(), 0

    def mutate(data, most, seed):
        rng = random.Random(seed)
        if hasattr(module, "mutate") and rng.random() < 0.8:
            return module.mutate(data, rng)[:most]
        return atheris.Mutate(data, most)

    def run(data):
        nonlocal runs
        if (before := time.process_time()) - start > float(seconds):
            print(f"no finding in {runs:,} runs and {before - start:.0f} s of CPU", flush=True)
            os._exit(0)  # libFuzzer takes any other way out for a crash.
        fuzz.survive(module, data)
        runs += 1
        assert time.process_time() - before < SLOW_SECONDS, "this input is too slow"

    limits = "-timeout=600", "-rss_limit_mb=4096", "-max_len=16384", "-len_control=0"
    atheris.Setup([sys.argv[0], folder, *limits, *options], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
