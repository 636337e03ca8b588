"""`mspy check` as a whole process: check.py [SECTION...]

`speed`, `clean` and `lengths` need the corpus. The others need deployed models with real inputs, as
NAME.onnx and NAME.samples/ in its folder `field`, or in the folder that MSPY_FIELD names.
compile.py times `check` on graphs of 100,000 nodes.
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import MSPY, ONNX_MODELS, corpus, corpus_inputs, machine, print_table, whole_process

ON_910B4 = "--soc_version", "Ascend910B4"
FIELD = {
    "smollm2_fp16": ON_910B4,
    "t5_enc_fp16": ON_910B4,
    "silero": ("--feedback", "stateN=state", "--bind", "sr=16000"),
    **dict.fromkeys(["ppocr_det", "ppocr_rec", "detr_topk", "detr_nms", "piper", "kokoro"], ()),
}
ROUNDS, FURTHER = 3, 8
LOAD_AND_RUN = """
import statistics, sys, timeit, numpy, onnxruntime
session, inputs = onnxruntime.InferenceSession(sys.argv[1]), dict(numpy.load(sys.argv[2]))
times = timeit.repeat(lambda: session.run(None, inputs), number=1, repeat=int(sys.argv[3]))
print(statistics.median(times))
"""
TEXTS = [
    "Translate to German: the train leaves at a quarter past nine.",
    "Why is the sky blue?",
    "summarize: The council met on Tuesday to discuss the budget. After three hours, it postponed "
    "the vote until the spring, citing missing figures from the water department.",
    "1 + 1 = 2, 12 * 12 = 144, 3.14159",
    "She sells sea shells by the sea shore.",
    "def add(a, b): return a + b",
    "Yes.",
    "Premise: all cats sleep. Hypothesis: my cat is awake. Does the premise entail the hypothesis?",
    "Der schnelle braune Fuchs springt über den faulen Hund.",
    "Mix the flour with two eggs, add a pinch of salt, knead for ten minutes, and let the dough "
    "rest in a cool place for at least an hour before rolling it out as thinly as you can, then "
    "cut it into ribbons and boil them briefly in plenty of water, stirring now and then.",
    "WARNING!!! DISK FULL -- 0 BYTES LEFT",
    "Review: the film was slow, but the ending moved me to tears. Is this positive or negative?",
]


def field(name):
    return Path(os.environ.get("MSPY_FIELD") or corpus("field"), name)


def check(model, *options):
    usage = whole_process([*MSPY, "check", model, "--json", *options], allowed=(0, 1))
    return json.loads(usage.stdout), usage


def distance(outputs):
    figures = [y["relative_distance"] for y in outputs]
    return "not finite" if None in figures else f"{max(figures):.2g}"


def saved(folder, samples):
    folder = Path(tempfile.mkdtemp(dir=folder))
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number}.npz", **sample)
    return folder


def median_seconds(usages):
    return statistics.median(usage.seconds for usage in usages)


def speed(folder):
    """One sample beside onnxruntime's process, and each further one beside a run of its session.

    A model is emulated once for each reading of the target. BERT has two: its GELU fused, and not.
    """

    def row(name):
        model, inputs = corpus(f"onnx/{name}.onnx"), corpus(f"onnx/{name}.inputs.npz")
        given = corpus_inputs(name).items()
        more = saved(folder, ({x: np.roll(y, k, -1) for x, y in given} for k in range(1 + FURTHER)))
        peer = [sys.executable, "-c", LOAD_AND_RUN, model, inputs]
        rounds = [
            (whole_process([*peer, 1]), check(model, "--inputs", inputs)[1]) for _ in range(ROUNDS)
        ]
        theirs, ours = map(median_seconds, zip(*rounds, strict=True))
        many, run = check(model, "--inputs", more)[1], float(whole_process([*peer, 7]).stdout)
        each = (many.seconds - ours) / FURTHER
        peaks = (usage.peak_bytes / model.stat().st_size for usage in (rounds[0][1], many))
        figures = ours, theirs, ours / theirs, each, run, each / run, *peaks
        return name, *(f"{figure:.3g}" for figure in figures)

    first = "check, s", "onnxruntime loads and runs, s", "ratio"
    further = "a further sample, s", "an onnxruntime run, s", "ratio"
    peaks = "peak memory / file", f"with {FURTHER} further samples"
    print_table(("model", *first, *further, *peaks), map(row, ["bert", "resnet50"]))


def search(folder):
    """What `--fix` adds to a check of T5."""

    def row(model, inputs):
        plain = check(model, "--inputs", inputs)[1].seconds
        report, usage = check(model, "--inputs", inputs, "--fix", Path(folder, "keep.cfg"))
        found = (
            len(report["samples"]),
            len(report["keep_dtype"]),
            distance(report["outputs_with_fix"]),
        )
        return (
            model.stem,
            *found,
            *(f"{x:.2f}" for x in (plain, usage.seconds, usage.seconds / plain)),
        )

    rows = (
        row(corpus("onnx/t5_encoder.onnx"), corpus("onnx/t5_encoder.inputs.npz")),
        row(field("t5_enc.onnx"), field("t5_enc.samples")),
    )
    times = "check, s", "check --fix, s", "ratio"
    print_table(("model", "samples", "nodes kept", "distance", *times), rows)


def clean(folder):
    rows = []
    for name in ONNX_MODELS:
        model = corpus(f"onnx/{name}.onnx")
        report, usage = check(model, "--inputs", corpus(f"onnx/{name}.inputs.npz"))
        harmful = sum(each["harmful"] for each in report["overflows"])
        overflows = f"{harmful} / {len(report['overflows']) - harmful}"
        costs = f"{usage.seconds:.1f}", f"{usage.peak_bytes / model.stat().st_size:.1f}"
        rows.append((name, report["verdict"], distance(report["outputs"]), overflows, *costs))
    costs = "harmful / harmless overflows", "seconds", "peak memory / file"
    print_table(("model", "verdict", "distance", *costs), rows)


def deployed(folder):
    def row(name, options):
        report, usage = check(field(f"{name}.onnx"), "--inputs", field(f"{name}.samples"), *options)
        passing = (
            f"{sum(bool(x['accurate']) for x in report['samples'])} of {len(report['samples'])}"
        )
        finding = "{code} {node}".format(**report["finding"]) if report["finding"] else ""
        title = " ".join((name, *options))
        return title, report["verdict"], passing, finding, f"{usage.seconds:.0f}"

    header = "model", "verdict", "samples that pass", "finding", "seconds"
    print_table(header, (row(*each) for each in FIELD.items()))


def unseen(folder):
    """T5's fix, on texts that the search never saw. It downloads T5's tokenizer."""
    from huggingface_hub import hf_hub_download

    from mspy.porting.decoders.texts import Vocabulary

    vocabulary = Vocabulary(hf_hub_download("google/flan-t5-small", "tokenizer.json"), 32128)

    def padded(text, length=64):
        *words, end = vocabulary.tokens(text)
        ids = [*words[: length - 1], end]
        rows = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        return {name: np.pad(x, (0, length - len(x)))[None] for name, x in rows.items()}

    def tokenized(*texts):
        return saved(folder, map(padded, texts))

    model, keep, rows = field("t5_enc.onnx"), Path(folder, "keep.cfg"), []
    given = {"no inputs": (), "one short sentence": ("--inputs", tokenized("Hello there."))}
    for name, inputs in given.items():
        report, usage = check(model, *inputs, "--fix", keep)
        tried = check(model, "--inputs", tokenized(*TEXTS), "--keep_dtype", keep)[0]
        kept = f"{len(report['keep_dtype'])} of {len(report['nodes'])}"
        slower = f"{report['forecast_us_with_fix'] / report['forecast_us'] - 1:+.0%}"
        held = f"{tried['pass_rate'] * len(TEXTS):.0f} of {len(TEXTS)}", distance(tried["samples"])
        rows.append((name, kept, slower, *held, f"{usage.seconds:.0f}"))
    held = "unseen texts that pass", "worst distance"
    print_table(("found with", "nodes kept", "likely time", *held, "seconds"), rows)


def growth(title, model, samples, folder):
    """Against the last sample alone, which must be the largest."""
    runs = (check(model, "--inputs", saved(folder, some))[1] for some in (samples[-1:], samples))
    one, many = (usage.peak_bytes / 1e6 for usage in runs)
    return title, len(samples), f"{one:.0f}", f"{many:.0f}", f"{many / one:.2f}"


def print_growth(*rows):
    print_table(("samples", "count", "MB for one", "MB for all", "ratio"), rows)


def memory(folder):
    model = field("minilm.onnx")
    given = [dict(np.load(path)) for path in sorted(field("minilm.samples").iterdir())]
    alike = [given[k % len(given)] for k in range(100)]
    varied = [
        {name: np.resize(x, (1, 29 + k)) for name, x in sample.items()}
        for k, sample in enumerate(alike)
    ]
    print_growth(
        growth("minilm, one shape", model, alike, folder),
        growth("minilm, a length each", model, varied, folder),
    )


def lengths(folder):
    inputs = corpus_inputs("bert")
    samples = [{name: x[:, :length] for name, x in inputs.items()} for length in range(20, 129, 12)]
    print_growth(growth("bert, a length each", corpus("onnx/bert.onnx"), samples, folder))


def main():
    known = speed, search, clean, deployed, unseen, memory, lengths
    sections = {each.__name__: each for each in known}
    print(machine())
    for name in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](folder)


if __name__ == "__main__":
    main()
