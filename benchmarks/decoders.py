"""Decoders with a cache of fixed length: decoders.py [FOLDER] [--measure WHAT...]

speed     Prepares the field corpus's smollm2 on 512 tokens as a whole process, unless FOLDER holds
          the result already. Then times an emulated step, behind a prompt of 128 tokens, against
          the export's step in float32. All run on 2 threads. The emulator's cache has 512 slots,
          and the export's only the filled.
accuracy  That folder's model against the export in onnxruntime, on texts that it was not prepared
          on. It downloads SmolLM2's tokenizer.
speech    Whisper-tiny's transcripts. It needs Debian's pocketsphinx-testdata, and
          `optimum-cli export onnx --model openai/whisper-tiny $MSPY_CORPUS/whisper-tiny`.
scale     Prepares and checks generated decoders. The largest takes about 30 GB of disk.
"""

import argparse
import heapq
import os
import pdb
import sys
import tempfile
import wave
from pathlib import Path

import make_decoder
import numpy as np
import onnx
import peers
from harness import MSPY, corpus, machine, print_table, whole_process
from peers import THREADS, onnxruntime

import mspy
from mspy.porting.decoders.generate import settings
from mspy.porting.decoders.running import EmulatedHost, pieces
from mspy.porting.decoders.texts import Vocabulary

BOARD, SLOTS, PROMPT = "Ascend310B4", 512, 128
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPPED = 72  # Tokens that onnxruntime reads one by one.
CLIPS = Path("/usr/share/pocketsphinx/test/data/librivox")
START = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
SHORT_TEXT, SHORT_CACHE = 48, 128


def text():
    """The corpus's samples as one text that fills the cache."""
    samples = sorted(corpus("field/smollm2.samples").iterdir())
    return np.resize(np.concatenate([np.load(x)["input_ids"].ravel() for x in samples]), SLOTS)


def cost(*words):
    usage = whole_process([*MSPY, *words, "--soc_version", BOARD])
    peaks = (f"{size / 1e9:.2f}" for size in (usage.anonymous_bytes, usage.peak_bytes))
    return f"{usage.seconds:.0f}", f"{usage.cpu_seconds:.0f}", *peaks


COSTS = "seconds", "CPU seconds", "anonymous GB", "resident GB"


def prepared(folder, scratch):
    if not folder.exists():
        np.savez(sample := scratch / "text.npz", input_ids=text()[None])
        options = "-o", folder, "--inputs", sample, "--cache_length", SLOTS
        row = "prepare", *cost("prepare", corpus("field/smollm2.onnx"), *options)
        print_table((f"smollm2, {SLOTS} tokens", *COSTS), [row])
    target, shapes = settings(folder)
    chunk = shapes["input_ids"][1]
    return EmulatedHost(mspy.load(folder / "model.onnx"), target, chunk), chunk


def speed(args, scratch):
    (host, chunk), tokens = prepared(args.folder, scratch), text()
    token = tokens[PROMPT : PROMPT + 1]
    for piece in pieces(tokens[:PROMPT], chunk):
        host.read(piece)
    fed = host.decoder.step(token, PROMPT, PROMPT)
    fed |= {x.past: rows.copy() for x, rows in zip(host.decoder.caches, host.caches, strict=True)}

    def emulated():
        host.filled = PROMPT
        host.read(token)

    calls = {"mspy": emulated, **peers.peer_calls(corpus("field/smollm2.onnx"), fed)}
    times = peers.in_turns(list(calls.values()), rounds=7, seconds=0.2)
    best, named = min(times[1:]), zip(calls, times, strict=True)
    rows = [(name, f"{1e3 * time:.1f}", f"{time / best:.2f}") for name, time in named]
    print_table(("one step", "ms", "of the fastest peer's"), rows)


def session(path, optimised=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    made = onnxruntime.InferenceSession(path, options)
    return lambda fed: made.run(None, {x.name: fed[x.name] for x in made.get_inputs()})


def as_exported(run, ports, parts):
    """The logits, on a cache that grows."""
    cache, rows = {x.past: np.zeros(x.shape(0), x.dtype) for x in ports.caches}, []
    for part in parts:
        logits, *presents = run(ports.step(part, len(rows), len(rows)) | cache)
        cache = dict(zip(cache, presents, strict=True))
        rows.extend(logits[0])
    return np.array(rows, np.float64)


def as_prepared(run, ports, tokens):
    cache, rows = {x.past: np.zeros(x.shape(SLOTS), x.dtype) for x in ports.caches}, []
    for k, token in enumerate(tokens[:, None]):
        logits, *presents = run(ports.step(token, k, SLOTS) | cache)
        for past, present in zip(cache.values(), presents, strict=True):
            past[:, :, k : k + 1] = present
        rows.extend(logits[0])
    return np.array(rows, np.float64)


def in_float64(path):
    """The export's own nodes and weights, with no float32 left between them."""
    model = onnx.load(path)
    graph, single, double = model.graph, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in *graph.initializer, *(each.t for each in attributes if each.HasField("t")):
        if tensor.data_type == single:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    for cast in (each for each in attributes if (each.name, each.i) == ("to", single)):
        cast.i = double
    for kind in (x.type.tensor_type for x in (*graph.input, *graph.output, *graph.value_info)):
        kind.elem_type = double if kind.elem_type == single else kind.elem_type
    run = session(model.SerializeToString(), optimised=False)
    return lambda fed: run({k: x.astype(float) if x.dtype == "f" else x for k, x in fed.items()})


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def accuracy(args, scratch):
    from huggingface_hub import hf_hub_download

    host, chunk = prepared(args.folder, scratch)
    tokenizer, ports = Vocabulary(hf_hub_download(SMOL, "tokenizer.json"), 49152), host.decoder
    prose = (" ".join(each.split()) for each in (heapq.__about__, pdb.__doc__))
    texts = [tokenizer.tokens(each)[:500] for each in prose]
    export, same, divergences = session(corpus("field/smollm2.onnx")), [], []
    for tokens in texts:
        host.restart()
        logits = np.concatenate([host.read(piece) for piece in pieces(tokens, chunk, 16)])
        ours = log_softmax(logits.astype(np.float64))
        theirs = log_softmax(as_exported(export, ports, [tokens]))
        same.extend(ours.argmax(-1) == theirs.argmax(-1))
        divergences.extend((np.exp(theirs) * (theirs - ours)).sum(-1))
    row = f"{len(same):,} unseen positions", f"{np.mean(same):.1%}", f"{np.mean(divergences):.1e}"
    print_table(("emulated", "onnxruntime's token", "mean KL"), [row])
    equality(args.folder, export, ports, texts[0][:STEPPED])


def equality(folder, export, ports, tokens):
    """The export's own distance from a run in float64 shows how much float32 leaves open."""
    whole, stepped = (as_exported(export, ports, parts) for parts in ([tokens], tokens[:, None]))
    written = as_prepared(session(folder / "model.onnx"), ports, tokens)
    truth = as_exported(in_float64(corpus("field/smollm2.onnx")), ports, [tokens])
    pairs = {
        "prepared and stepped, from the export stepped": (written, stepped),
        "the export stepped, from the export run whole": (stepped, whole),
        "the export stepped, from its run in float64": (stepped, truth),
        "prepared and stepped, from that run": (written, truth),
    }
    rows = [
        (name, f"{np.linalg.norm(a - b) / np.linalg.norm(b):.1e}", f"{abs(a - b).max():.1e}")
        for name, (a, b) in pairs.items()
    ]
    print_table((f"in onnxruntime, {STEPPED} tokens", "distance", "at the worst logit"), rows)


def spectrogram(path):
    """Whisper's input: 30 s in 80 bands of Slaney's mel scale, which is linear below 1 kHz."""
    with wave.open(str(path)) as clip:
        sound = np.frombuffer(clip.readframes(-1), np.int16) / 32768
    sound = np.pad(np.pad(sound, (0, 480_000 - len(sound))), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(sound, 400)[:-1:160]
    power = abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 82)
    edges = 1000 * np.where(mels < 15, mels / 15, 6.4 ** ((mels - 15) / 27))
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    bands = [np.interp(np.arange(201) * 40, x, [0, 2 / (x[2] - x[0]), 0]) for x in corners]
    levels = np.log10(np.maximum(bands @ power.T, 1e-10))
    return {"input_features": (np.maximum(levels, levels.max() - 8)[None] / 4 + 1).astype("f")}


def speech(_, scratch):
    """The first two clips are the samples. The encoder, the keys and the decoder are emulated."""
    export = corpus("whisper-tiny")
    tokenizer = Vocabulary(export / "tokenizer.json", 51865)
    *start, end = tokenizer.tokens(f"{START}<|endoftext|>", marked=False).tolist()
    encode, decode = (session(export / f"{x}_model.onnx") for x in ("encoder", "decoder"))
    clips, heard = list(map(spectrogram, sorted(CLIPS.glob("*.wav")))), []
    for clip in clips:
        fed = {"encoder_hidden_states": encode(clip)[0], "input_ids": np.array([start])}
        while fed["input_ids"][0, -1] != end:
            fed["input_ids"] = np.append(fed["input_ids"], decode(fed)[0][0, -1].argmax())[None]
        heard.append(fed)

    if not heard:
        sys.exit(f"{CLIPS} is missing: install pocketsphinx-testdata")
    ready, reports = scratch / "decoder", {}
    merged = export / "decoder_model_merged.onnx"
    reports["decoder"] = mspy.prepare(merged, ready, heard[:2], BOARD, cache_length=64)

    def emulated(name, model, samples):
        reports[name] = report = mspy.prepare(model, scratch / name, samples, BOARD)
        written = mspy.load(scratch / name / "model.onnx")
        options = report.input_shape, report.precision_mode, report.keep_dtype
        return mspy.compile(written, BOARD, *options).run

    encoder = emulated("encoder", export / "encoder_model.onnx", clips[:2])
    states = [{"encoder_hidden_states": fed["encoder_hidden_states"]} for fed in heard[:2]]
    cross = emulated("cross", ready / "cross.onnx", states)
    rows = [(x, y.verdict, len(y.repairs), len(y.keep_dtype)) for x, y in reports.items()]
    print_table(("whisper-tiny", "verdict", "repairs tried", "kept nodes"), rows)
    rows = []
    for k, (clip, fed) in enumerate(zip(clips, heard, strict=True)):
        keys = cross(list(encoder(clip).values()))
        keys = {name.replace("present", "past_key_values"): x for name, x in keys.items()}
        made = mspy.generate(ready, export / "tokenizer.json", START, inputs=keys)
        same = [*start, *made.tokens] == fed["input_ids"][0].tolist()
        rows.append((made.text.strip(), "yes" if k < 2 else "no", "yes" if same else "NO"))
    print_table(("emulated", "a sample", "onnxruntime's tokens"), rows)


def scale(args, scratch):
    tokens = np.random.default_rng(0).integers(1, 2**15, (1, SHORT_TEXT))
    tokens[0, 0] = make_decoder.LOUD_TOKEN
    np.savez(sample := scratch / "short.npz", input_ids=tokens)

    def rows():
        for size in args.sizes:
            with tempfile.TemporaryDirectory() as folder:
                model, ready = Path(folder, "model.onnx"), Path(folder, "ready")
                make_decoder.write(model, make_decoder.SIZES[size], args.dtype)
                options = "--inputs", sample, "--cache_length", SHORT_CACHE
                yield f"{size}, prepare", *cost("prepare", model, "-o", ready, *options)
                yield f"{size}, check", *cost("check", ready / "model.onnx", *options)

    print_table((f"{args.dtype}, {SHORT_TEXT} tokens", *COSTS), rows())


if __name__ == "__main__":
    measures = {each.__name__: each for each in (speed, accuracy, speech, scale)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--measure", nargs="+", choices=measures, default=["speed"])
    parser.add_argument(
        "--sizes", nargs="+", choices=make_decoder.SIZES, default=make_decoder.SIZES
    )
    parser.add_argument("--dtype", choices=("float32", "float16"), default="float32")
    args = parser.parse_args()
    print(machine())
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    with tempfile.TemporaryDirectory() as scratch:
        args.folder = args.folder or Path(scratch, "ready")
        for name in args.measure:
            measures[name](args, Path(scratch))
