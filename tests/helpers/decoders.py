"""Tiny seeded decoders, in the ways that exporters write them, and onnxruntime's runs of them."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

VOCABULARY, WIDTH, HEADS, SIZE, POSITIONS = 40, 32, 2, 16, 48
KINDS = "key", "value"

_COUNTS = """
    sizes = Shape(input_ids)  new = Gather(sizes, one)
    held = Shape(past_key_values.0.key)  past = Gather(held, two)  total = Add(past, new)
    keys = Range(zero, total, one)  queries = Range(past, total, one)
    column = Unsqueeze(QUERIES, ax1)  causal = LessOrEqual(keys, column)
    edge = Sub(column, window)  near = Greater(keys, edge)  band = And(causal, near)"""
_HIDES = """
    looked_up = Gather<axis=1>(attention_mask, keys)  real = Greater(looked_up, zero)
    visible = And(band, real)  bias = Where(visible, nought, never)"""
_CUTS = """
    start = Unsqueeze(past, ax0)  end = Unsqueeze(total, ax0)  rows = Slice(bands, start, end, ax0)
    cut = Slice(rows, ax0, end, ax1)"""
_MASKS = {
    "input": _HIDES,
    "none": " bias = Where(band, nought, never)",
    "pairs": " bias = Identity(attention_mask)",
    "table": _CUTS + _HIDES.replace("band", "cut"),
}
_SCORED = {
    "all": " kept = Identity(x$)",
    "last": " kept = Slice(x$, back, far, ax1)",
    "asked": """ less = Neg(num_logits_to_keep)  first = Unsqueeze(less, ax0)
        kept = Slice(x$, first, far, ax1)""",
}
_ATTENTION = """
    q4@ = Reshape(q@, split)  qt@ = Transpose<perm=[0,2,1,3]>(q4@)
    k4@ = Reshape(k@, split)  kt@ = Transpose<perm=[0,2,1,3]>(k4@)
    v4@ = Reshape(v@, split)  vt@ = Transpose<perm=[0,2,1,3]>(v4@)
    present.@.key = Concat<axis=2>(past_key_values.@.key, kt@)
    present.@.value = Concat<axis=2>(past_key_values.@.value, vt@)
    kk@ = Transpose<perm=[0,1,3,2]>(present.@.key)  s@ = MatMul(qt@, kk@)  b@ = Add(s@, bias)
    p@ = Softmax(b@)  o@ = MatMul(p@, present.@.value)  ot@ = Transpose<perm=[0,2,1,3]>(o@)
    a@ = Reshape(ot@, merge)"""
_LENGTHS = """
    sizes = Shape(attention_mask)  total64 = Gather(sizes, one)  total = Cast<to=6>(total64)
    sums = ReduceSum<keepdims=0>(attention_mask, ax1)  less = Sub(sums, one)
    last = Cast<to=6>(less)"""
_GROUPED = """
    a@, present.@.key, present.@.value = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1, do_rotary=1, local_window_size=WINDOW>
        (q@, k@, v@, past_key_values.@.key, past_key_values.@.value, last, total, cos, sin)"""
_LAYER = """
    sq@ = Mul(x@, x@)  m@ = ReduceMean<axes=[-1]>(sq@)  e@ = Add(m@, eps)  r@ = Sqrt(e@)
    n@ = Div(x@, r@)  q@ = MatMul(n@, wq@)  k@ = MatMul(n@, wk@)  v@ = MatMul(n@, wv@)
    ATTENTION  d@ = MatMul(a@, wo@)  x# = Add(n@, d@)"""


def decoder(
    positions="input", window=None, merged=False, loud=1, layers=2, mask="input", scored="all"
):
    """`positions` are an "input", "counted" from the cache, "stored" in `cache_position`, or inside
    "grouped" attention. `mask` is one of `_MASKS`. The tokens that are `scored` are "all", the
    "last", or as many as are "asked" for. `loud` multiplies the embedding of token 0.
    """
    rng, grouped = np.random.default_rng(0), positions == "grouped"
    heads = 1 if grouped else HEADS

    def drawn(*shape, scale=0.2):
        return scale * rng.standard_normal(shape, np.float32)

    angles = np.arange(POSITIONS)[:, None] * 0.5 ** np.arange(SIZE // 2)
    weights = {"table": drawn(VOCABULARY, WIDTH, scale=1), "head": drawn(WIDTH, VOCABULARY)}
    weights["table"][0] *= loud
    weights |= {"places": drawn(POSITIONS, WIDTH), "cos": np.cos(angles), "sin": np.sin(angles)}
    weights |= {"nought": 0.0, "never": np.finfo(np.float32).min, "eps": 1e-6}
    weights = {name: np.asarray(x, np.float32) for name, x in weights.items()}
    numbers = {"zero": 0, "one": 1, "two": 2, "ax1": [1], "window": window or 1000}
    numbers |= {"ax0": [0], "back": [-1], "far": [2**31]}
    numbers |= {"split": [0, 0, HEADS, SIZE], "merge": [0, 0, WIDTH]}
    weights |= {name: np.array(x, np.int64) for name, x in numbers.items()}
    weights["bands"] = np.triu(np.tri(POSITIONS, dtype=bool), 1 - numbers["window"])

    body = _LENGTHS + " x0 = Gather(table, input_ids)"
    if not grouped:
        queries = "cache_position" if positions == "stored" else "queries"
        at = "position_ids" if positions == "input" else queries
        body = _COUNTS.replace("QUERIES", queries) + _MASKS[mask]
        body += f" w = Gather(table, input_ids) at = Gather(places, {at}) x0 = Add(w, at)"
    for k in range(layers):
        layer = _LAYER.replace("ATTENTION", _GROUPED if grouped else _ATTENTION)
        body += layer.replace("@", str(k)).replace("#", str(k + 1))
        weights |= {f"w{x}{k}": drawn(WIDTH, WIDTH) for x in "qo"}
        weights |= {f"w{x}{k}": drawn(WIDTH, heads * SIZE) for x in "kv"}
    body = body.replace("WINDOW", str(window or -1))
    body += _SCORED[scored].replace("$", str(layers)) + " logits = MatMul(kept, head)"

    caches = [f"{k}.{kind}" for k in range(layers) for kind in KINDS]
    inputs = ["int64[batch,new] input_ids"]
    masks = "float[batch,1,new,total]" if mask == "pairs" else "int64[batch,total]"
    inputs += [f"{masks} attention_mask"] * (mask != "none")
    inputs += ["int64[new] cache_position"] * (positions == "stored")
    inputs += ["int64 num_logits_to_keep"] * (scored == "asked")
    inputs += ["int64[batch,new] position_ids"] * (positions == "input")
    size = "size" if grouped else SIZE
    inputs += [f"float[batch,{heads},past,{size}] past_key_values.{x}" for x in caches]
    outputs = [f"float[batch,?,{VOCABULARY}] logits"]
    outputs += [f"float[batch,{heads},total,{size}] present.{x}" for x in caches]
    if merged:
        inputs.append("bool[1] use_cache_branch")
        branches = (
            f"{side}_branch = {side} () => ({', '.join(outputs)}) {{ {body} }}".replace(
                "present.", f"{side}_"
            ).replace("logits", f"{side}_logits")
            for side in ("then", "else")
        )
        results = ", ".join(y.split()[1] for y in outputs)
        body = f"{results} = If(use_cache_branch) <{', '.join(branches)}>"
    text = f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}"
    for kind in KINDS:  # The syntax takes no dots in a bare name.
        text = re.sub(rf"[\w.]+\.{kind}\b", lambda name: f'"{name[0]}"', text)
    imports = '"" : 17' + ', "com.microsoft" : 1' * grouped
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    for node in model.graph.node:
        node.name = node.output[0]
    used = set(re.findall(r"\w+", text))
    model.graph.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in weights.items() if name in used
    )
    return model


def _session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session, {x.name: x.shape for x in session.get_inputs()}


def logits_as_given(model, tokens):
    """One token after another, on a cache that grows."""
    (session, shapes), rows = _session(model), []
    pasts = [name for name in shapes if "past" in name]
    cache = [np.zeros((1, shapes[name][1], 0, SIZE), np.float32) for name in pasts]
    for k, token in enumerate(tokens):
        fed = {"input_ids": [[token]], "attention_mask": [[1] * (k + 1)], "position_ids": [[k]]}
        if len(shapes.get("attention_mask", ())) == 4:
            fed["attention_mask"] = np.zeros((1, 1, 1, k + 1), np.float32)
        fed |= {"cache_position": [k], "num_logits_to_keep": 1}
        fed |= {"use_cache_branch": [k > 0]} | dict(zip(pasts, cache, strict=True))
        logits, *cache = session.run(None, {name: np.array(fed[name]) for name in shapes})
        rows.append(logits[0, 0])
    return np.array(rows)


def logits_as_prepared(model, pieces):
    """Each piece is its tokens, and the size to pad them to. Free slots hold rubbish."""
    (session, shapes), rows, filled = _session(model), [], 0
    cache = {
        name: np.full(shape, 3, np.float32) for name, shape in shapes.items() if "past" in name
    }
    slots = shapes["past_key_values.0.key"][2]
    for tokens, size in pieces:
        new = len(tokens)
        fed = {
            "input_ids": np.pad(tokens, (0, size - new)),
            "attention_mask": np.repeat([1, 0, 1, 0], [filled, slots - filled, new, size - new]),
            "position_ids": filled + np.arange(size),
        }
        logits, *presents = session.run(None, {x: y[None] for x, y in fed.items()} | cache)
        for past, present in zip(cache.values(), presents, strict=True):
            assert present.shape[2] == size
            past[:, :, filled : filled + new] = present[:, :, :new]
        rows.append(logits[0, :new])
        filled += new
    return np.concatenate(rows)


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


def write_tokenizer(path, size=VOCABULARY, special=()):
    pytest.importorskip("tokenizers")
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    settings = {
        "version": "1.0",
        "added_tokens": [{"id": k, "content": f"w{k}", "special": True} | flags for k in special],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {
            "type": "WordLevel",
            "vocab": {f"w{k}": k for k in range(size)},
            "unk_token": "w0",
        },
    }
    path.write_text(json.dumps(settings))
    return path
