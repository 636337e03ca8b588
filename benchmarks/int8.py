"""`prepare --int8` beside NNCF and onnxruntime's quantiser: int8.py all|auto|memory [MODEL...]

Each gets every other sample, and is judged on the rest by its mean distance from onnxruntime's
float32 run. mspy's model runs on the emulated Ascend310P3, with float16 around the products. A
peer's runs in onnxruntime, with float32 around them, and its best setting counts, even
if it leaves some products in floats. Times are of
whole processes. MSPY_INT8_CACHE names a folder that keeps the peers' results between runs.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from harness import MSPY, corpus, geometric_mean, machine, print_table, whole_process
from int8_peers import PRODUCTS, SETTINGS, products_by_weights
from onnx_runs import run

import mspy

DEFAULT = "resnet50", "mobilenet", "minilm", "ppocr_rec", "ppocr_det"


def field(name):
    return [dict(np.load(x)) for x in sorted(corpus(f"field/{name}.samples").iterdir())]


def lines():
    """Cut or padded to PP-OCR's usual width."""
    return [{"x": np.pad(x["x"], [(0, 0)] * 3 + [(0, 320)])[..., :320]} for x in field("ppocr_rec")]


def pieces_of_pages():
    rng, pages = np.random.default_rng(0), [x["x"] for x in field("ppocr_det")[1:5]] * 12
    corners = (rng.integers(np.subtract(x.shape[2:], (191, 255))) for x in pages)
    pieces = [x[..., i : i + 192, j : j + 256] for x, (i, j) in zip(pages, corners, strict=True)]
    return [{"x": pieces[k]} for k in rng.permutation(len(pieces))]


def photos_for_vit():
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return [{"pixel_values": (x["x"] * deviation + mean) * 2 - 1} for x in field("resnet50")]


MODELS = {
    "resnet50": ("field/resnet50.onnx", lambda: field("resnet50")),
    "mobilenet": ("field/mobilenet.onnx", lambda: field("resnet50")),
    "minilm": ("field/minilm.onnx", lambda: field("minilm")),
    "ppocr_rec": ("field/ppocr_rec.onnx", lines),
    "ppocr_det": ("field/ppocr_det.onnx", pieces_of_pages),
    "vit": ("onnx/vit.onnx", photos_for_vit),
}


class Case:
    def __init__(self, name, scratch):
        file, read = MODELS[name]
        self.name, self.model, self.scratch = name, corpus(file), Path(scratch)
        self.given, self.unseen = (samples := read())[::2], samples[1::2]

    def saved(self, samples):
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for k, sample in enumerate(samples):
            np.savez(folder / f"{k:03}.npz", **sample)
        return folder

    def prepared(self, mode, samples):
        command = *MSPY, "prepare", self.model, "-o", self.scratch / "ready", "--int8", mode
        usage = whole_process([*command, "--inputs", self.saved(samples), "--json"], (0, 1))
        return usage, json.loads(usage.stdout)

    def distance(self, actual):
        expected = run(self.model.read_bytes(), self.unseen)
        pairs = ((a[0], b[0]) for a, b in zip(actual, expected, strict=True))
        return float(np.mean([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))

    def emulated(self):
        shapes = {name: x.shape for name, x in self.unseen[0].items()}
        program = mspy.compile(mspy.load(self.scratch / "ready/model.onnx"), input_shape=shapes)
        return [list(program.run(sample).values()) for sample in self.unseen]

    def tidied(self):
        """As the peers ask: fixed shapes, folded constants and norms, and a recent opset."""
        model, path = onnx.load(self.model), self.scratch / "tidied.onnx"
        for x in model.graph.input:
            for dim, size in zip(x.type.tensor_type.shape.dim, self.given[0][x.name].shape):  # noqa: B905
                dim.dim_value = size
        if model.opset_import[0].version < 13:
            model = onnx.version_converter.convert_version(model, 13)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(path), 3
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        model = onnx.shape_inference.infer_shapes(onnx.load(path))
        values = model.graph.value_info
        shapes = {x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in values}
        for k, node in enumerate(model.graph.node):
            node.name = f"{node.op_type}_{k}"
            if node.op_type == "GlobalAveragePool":  # Else NNCF skips squeeze-and-excitation.
                node.op_type, window = "AveragePool", shapes[node.input[0]][2:]
                node.attribute.append(onnx.helper.make_attribute("kernel_shape", window))
        onnx.save(model, path)
        return path, len(products_by_weights(model))

    def peers(self):
        """By setting: the distance, the seconds, and how many products it leaves in floats."""
        cache = Path(os.environ.get("MSPY_INT8_CACHE", self.scratch), f"{self.name}.json")
        results = json.loads(cache.read_text()) if cache.exists() else {}
        if missing := [setting for setting in SETTINGS if setting not in results]:
            (source, count), samples = self.tidied(), self.saved(self.given)
            script, target = Path(__file__).with_name("int8_peers.py"), self.scratch / "peer.onnx"
            for setting in missing:
                usage = whole_process([sys.executable, script, setting, source, samples, target])
                distance = self.distance(run(target.read_bytes(), self.unseen))
                left = count - products_in_int8(onnx.load(target))
                results[setting] = [distance, usage.seconds, left]  # As JSON gives it back.
            cache.write_text(json.dumps(results))
        return results


def products_in_int8(model):
    nodes = model.graph.node
    rounded = {x.output[0] for x in nodes if x.op_type == "DequantizeLinear"}
    for node in nodes:  # NNCF puts a quantiser before the nodes that only move values.
        if node.op_type not in PRODUCTS and node.input and rounded.issuperset(node.input[:1]):
            rounded.update(node.output)
    return sum(x.op_type in PRODUCTS and rounded.issuperset(x.input[:2]) for x in nodes)


def cases(names):
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            yield Case(name, scratch)


def everything(names):
    ratios = []

    def row(case):
        usage, report = case.prepared("all", case.given)
        ours, peers = case.distance(case.emulated()), case.peers()
        (nncf, seconds, left), (ort, *_) = (
            min(result for setting, result in peers.items() if setting.startswith(peer))
            for peer in ("NNCF", "onnxruntime")
        )
        ratios.append(ours / min(nncf, ort))
        distances = f"{ours:.4f}", f"{nncf:.4f}" + f" ({left} left)" * (left > 0), f"{ort:.4f}"
        times = f"{usage.seconds:.1f}", f"{seconds:.1f}"
        return case.name, f"{report['int8_share']:.1%}", *distances, f"{ratios[-1]:.2f}", *times

    header = "model", "in int8", "mspy", "NNCF", "onnxruntime", "ratio", "mspy, s", "NNCF, s"
    print_table(header, map(row, cases(names)))
    print(f"\nGeometric mean of the ratios to the better peer: {geometric_mean(ratios):.2f}")


def auto(names):
    def row(case):
        usage, report = case.prepared("auto", case.given)
        options = {x: report[x] for x in ("precision_mode", "keep_dtype")}
        model = mspy.load(case.scratch / "ready/model.onnx")
        samples = mspy.check(model, case.unseen, reference=case.model, **options).samples
        passes = f"{sum(bool(x.accurate) for x in samples)} of {len(samples)}"
        speed = report["int8"]["trade_offs"][0]["forecast_us"] / report["forecast_us"]
        worst = max(x.share for x in samples)
        share, seconds = f"{report['int8_share']:.1%}", f"{usage.seconds:.0f}"
        return case.name, share, f"{speed:.2f}", passes, f"{worst:.2f}", seconds

    header = "model", "in int8", "forecast speed-up", "unseen that pass", "worst / allowed", "s"
    print_table(header, map(row, cases(names)))


def memory(names):
    def row(case):
        peaks = (case.prepared("all", case.given * n)[0].peak_bytes for n in (1, 4, 16))
        return case.name, len(case.given), *(f"{x / 2**20:.0f}" for x in peaks)

    print_table(
        ("model", "samples", "peak MiB", "4 times as many", "16 times"), map(row, cases(names))
    )


if __name__ == "__main__":
    print(machine())
    section, *names = sys.argv[1:] or ["all"]
    {"all": everything, "auto": auto, "memory": memory}[section](names or DEFAULT)
