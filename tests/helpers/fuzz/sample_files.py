"""A folder of samples: raw files, NumPy's files and pictures, and how their names pair them."""

import functools
import io
import zipfile
from unittest import mock

import numpy as np
from helpers.fuzz import mutate_bytes
from helpers.fuzz._parts import folder_of, is_inside, packed, unpacked
from helpers.fuzz._text import mutator
from helpers.onnx_text import parse, read
from PIL import Image

from mspy.cann.aipp import Aipp
from mspy.cann.options import AtcOptions
from mspy.checking.samples import Feeder

# Each model's inputs and options, by the word in the part `model`.
MODELS = {
    b"one": ("float[1,2] x", {}),
    b"half": ("float[n,2] x", {"input_fp16_nodes": "x"}),
    b"two": ("int32[n,m] x, bool[n,2] mask", {}),
    b"decoder": ("float[1,1,p,2] past, int64[1,s] input_ids, int64[1,t] attention_mask", {}),
    b"bytes": ("uint8[1,h,4,3] x, float[2] mask", {}),
    b"rgb": ("float[2,3,2,w] x", {"insert_op_conf": Aipp.of(pixel_format="bgr")}),
    b"nv12": ("float[1,3,h,w] x", {"insert_op_conf": Aipp.of(pixel_format="nv12")}),
}
PAIR, IDS, MASK = np.ones((1, 2), np.float32), np.ones((1, 3), np.int32), np.ones((1, 2), bool)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(compression, **members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content, compression)
    return file.getvalue()


def picture(kind, mode="RGB"):
    Image.new(mode, (4, 2), 9).save(file := io.BytesIO(), kind)
    return file.getvalue()


@functools.cache
def seeds():
    ids, mask = IDS.tobytes(), MASK.tobytes()
    folders = [
        ("one", ".", {"1.bin": PAIR.tobytes(), "10.npy": npy(PAIR.astype(">f8"))}),
        ("one", ".", {"a/input_0.npy": npy(PAIR), "a/output_0.npy": npy(IDS)}),
        ("half", "a.bin,b.bin", {"a.bin": PAIR.tobytes(), "b.bin": bytes(4)}),
        ("two", "a,b", {"a/1.bin": ids, "b/1.npy": npy(MASK)}),
        ("two", ".", {"7_x.bin": ids, "7_mask.bin": mask}),
        ("two", ".", {"x/a.bin": ids, "mask/a.bin": mask}),
        ("two", "s", {"s/input_0.bin": ids, "s/input_1.bin": mask}),
        ("two", ".", {"a.npz": npz(zipfile.ZIP_STORED, x=npy(IDS), mask=npy(MASK))}),
        ("two", ".", {"a.npz": npz(zipfile.ZIP_DEFLATED, arr_0=npy(IDS), arr_1=npy(MASK))}),
        ("decoder", "text.npy", {"text.npy": npy(IDS)}),
        ("bytes", ".", {"x.png": picture("PNG", "I;16"), "mask.bin": PAIR.tobytes()}),
        ("rgb", ".", {"a.jpg": picture("JPEG"), "b.png": picture("PNG", "RGBA")}),
        ("rgb", "a.bin b.tif", {"a.bin": bytes(12), "b.tif": picture("TIFF")}),
        ("nv12", ".", {"a.bmp": picture("BMP", "P"), "b.webp": picture("WEBP")}),
    ]
    return [
        packed({"model": model.encode(), "inputs": inputs.encode(), **files})
        for model, inputs, files in folders
    ]


@functools.cache
def _mutate_text():
    names = (name for seed in seeds() for name in unpacked(seed))
    return mutator([" ".join(names).encode(), b"descr shape True f2 i8 u1 U1 O V8 c8 M8"])


def mutate(data, rng):
    parts, other = unpacked(data), unpacked(rng.choice(seeds()))
    name, choice = rng.choice([*parts] or [*other]), rng.random()
    content = parts.get(name, b"")
    if choice < 0.15:
        parts |= [rng.choice(list(other.items()))]
    elif choice < 0.35:
        parts.pop(name if rng.random() < 0.5 else None, None)
        renamed = _mutate_text()(name.encode(errors="surrogateescape"), rng)
        parts[renamed.decode(errors="replace")] = content
    elif choice < 0.4:  # An archive's checksums stop most edits before NumPy sees them.
        parts[f"{name}.npz"] = npz(rng.choice([0, 8, 12, 14]), x=parts.pop(name, b""))
    elif choice < 0.6 and content.startswith(b"\x93NUMPY"):
        header = _mutate_text()(content[10:128].strip(), rng)[:117].ljust(117)
        parts[name] = content[:10] + header + b"\n" + content[128:]
    else:
        parts[name] = (_mutate_text() if name == "inputs" else mutate_bytes)(content, rng)
    return packed(parts)


@functools.cache
def model(name):
    inputs, options = MODELS[name]
    first = inputs.split()[1].rstrip(",")
    return read(parse(f"g ({inputs}) => (y) {{ y = Identity({first}) }}")), AtcOptions.of(**options)


def consume(data):
    files = unpacked(data)
    name, words = files.pop("model", None), files.pop("inputs", b".").decode(errors="replace")
    feeder = Feeder(*model(name if name in MODELS else b"two"))
    # A large picture is only slow.
    with folder_of(files) as folder, mock.patch.object(Image, "MAX_IMAGE_PIXELS", 10_000):
        lists = ([x for x in word.split(",") if is_inside(x)] for word in words.split()[:8])
        sources = [",".join(f"{folder}/{x}" for x in listed) for listed in lists if listed]
        for sample in feeder.samples(sources or [folder]):
            feeder.feed(sample, {}, {})
