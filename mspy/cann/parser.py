"""The verdict of ATC's ONNX parser on a model, without running it."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from mspy.cann.file_rules import KNOWN_DTYPES, file_objections, no_ends, unknown_dtype
from mspy.cann.fused_integers import is_fused
from mspy.cann.hazards import doubts_of, hazards_of
from mspy.cann.model_file import file_as_read
from mspy.cann.names import atc_names
from mspy.cann.objections import PREPARE, Objection, Objections, merged
from mspy.cann.onnx_form import onnx_name
from mspy.cann.restrictions import CERTAINTY, restrictions_of
from mspy.cann.shapes import can_be_listed
from mspy.cann.toolkit import ONNX_DOMAIN, Toolkit
from mspy.device import Chip
from mspy.formats._wire import Schema
from mspy.formats.onnx.schema import MODEL, OPSET, GraphSource, NodeSource, SparseSource
from mspy.formats.onnx.spelling import spelled, written_graphs
from mspy.ir import Graph, Node
from mspy.ir.dtypes import dtype_name
from mspy.passes.inference import require_graph, typed
from mspy.primitives.control.flow import Call
from mspy.primitives.foreign import Foreign
from mspy.support.errors import ModelError, UnsupportedError

_NO_PARSER: Final = "E19010"
_DOMAIN: Final = Schema(domain=(7, "text"))  # Of a node.


def examine(graph: Graph, toolkit: Toolkit, chip: Chip, mode: str = "") -> Objections:
    """All that the parser would refuse, and all that ATC may get wrong, under a precision mode.

    A graph as it was loaded stands for its file, and any other for the file that `save` writes.
    """
    require_graph(graph)
    if (file := file_as_read(graph)) is not None:
        found, opset = list(file_objections(file)), graph.opset or toolkit.newest_opset
        with contextlib.suppress(ModelError):  # Few rules need types.
            graph = typed(graph)
    else:
        try:
            graph, opset = spelled(graph)
        except UnsupportedError as error:
            return Objections((no_onnx_form(error),), ())
        found = list(_layout_as_written(graph))
    names = atc_names(graph)
    found = [*_key_refusals(names, _imports(graph, opset, names), toolkit), *found]
    found += (*_sparse_refusals(graph), *_unlisted_inputs(graph))
    for node, name in names.items():
        for each in restrictions_of(node, opset):
            message = f"{(onnx_name(node) or ('', ''))[1]} {each.message}"
            certainty = CERTAINTY.get(each.effect)
            found.append(Objection(each.rule, (name,), message, each.hint, None, certainty))
        for hazard in hazards_of(node, chip, mode) + doubts_of(node):
            found.append(hazard._replace(nodes=(name,)))
    return Objections(
        merged(each for each in found if each.certainty is None),
        merged(each for each in found if each.certainty is not None),
    )


def no_onnx_form(error: UnsupportedError) -> Objection:
    nodes = (error.node,) if error.node else ()
    message = f"ATC reads ONNX, and {error.message}"
    return Objection("no_onnx_form", nodes, message, "leave this node out of the model")


def _layout_as_written(graph: Graph) -> Iterator[Objection]:
    """The writer itself keeps names apart, and gives every constant a `value`."""
    for kind, ends in ("input", graph.inputs), ("output", graph.outputs):
        if not ends:
            yield no_ends(kind)
    for value in (x for each in written_graphs(graph) for x in each.constants):
        if (dtype := dtype_name(value.dtype)) not in KNOWN_DTYPES:
            yield unknown_dtype(dtype, value.name)


def _sparse_refusals(graph: Graph) -> Iterator[Objection]:
    for each in written_graphs(graph) if isinstance(graph.source, GraphSource) else ():
        for value in (*each.constants, *(x.default for x in each.inputs if x.default)):
            if isinstance(value.source, SparseSource):
                message = "ATC does not read sparse initializers"
                yield Objection("sparse_initializers", (value.name,), message, PREPARE)


def _unlisted_inputs(graph: Graph) -> Iterator[Objection]:
    for x in graph.inputs:
        if not can_be_listed(x.name) and not getattr(x.type, "is_static", True):
            message = f"the input `{x.name}` has open dims, and --input_shape cannot hold its name"
            hint = "rename it, with no semicolon or zero byte, and no blank at either end"
            yield Objection("input_names", (), message, hint)


def _imports(graph: Graph, opset: int, nodes: Iterable[Node]) -> dict[str, int]:
    """By each domain as the file spells it."""
    imports = {"": opset}
    if isinstance(graph.source, GraphSource):
        listed = MODEL.decode(graph.source.model.message).get("opset_import", ())
        imports = {x.get("domain", ""): x.get("version", 0) for x in map(OPSET.decode, listed)}
    for node in nodes:
        if not isinstance(node.source, NodeSource) and (domain := _key(node)[0]):
            imports.setdefault(domain, dict(getattr(node.op, "opsets", ())).get(domain, 1))
    return imports


def _key(node: Node) -> tuple[str, str]:
    """Its domain as the file spells it, and its operator."""
    if isinstance(node.source, NodeSource):
        return _DOMAIN.decode(node.source.message).get("domain", ""), node.source.op_type
    return onnx_name(node) or ("", node.op_type)


def _key_refusals(
    names: Mapping[Node, str], imports: Mapping[str, int], toolkit: Toolkit
) -> Iterator[Objection]:
    unparsed: dict[Node, str] = {}
    keys: dict[tuple[str, int, str], None] = {}
    domains = ", ".join(f"`{domain or ONNX_DOMAIN}`" for domain in imports)
    several = f"the model imports {len(imports)} domains, {domains}, so each node must name its own"
    parses = functools.cache(toolkit.parses)
    for node, name in names.items():
        domain, op_type = _key(node)
        if not domain and len(imports) > 1:
            yield Objection("one_opset_import", (name,), several, PREPARE, "E16005")
            domain = "" if "" in imports else ONNX_DOMAIN
        elif not domain:
            [domain] = imports
        elif domain not in imports:
            message = f"nodes name the domain `{domain}`, which is not imported in that spelling"
            yield Objection("one_opset_import", (name,), message, PREPARE)
        if domain not in imports or parses(domain, imports[domain], op_type):
            continue
        if isinstance(node.op, Call):
            message = "ATC does not read a model's functions, so a call is an unknown operator"
            yield Objection("no_functions", (name,), message, PREPARE, _NO_PARSER)
        else:
            unparsed[node] = name
            keys[domain or ONNX_DOMAIN, imports[domain], op_type] = None
    if unparsed:
        refusal = _no_parser(tuple(unparsed.values()), keys, toolkit)
        yield refusal._replace(
            hint=next(filter(None, map(_beyond_prepare, unparsed)), refusal.hint)
        )


def _beyond_prepare(node: Node) -> str | None:
    """The mend for a node with no parser, where no rewrite can be one."""
    op_type = _key(node)[1]
    cannot = f"`mspy prepare` cannot rewrite {op_type}"
    if op_type.startswith("QLinear") and not is_fused(node):
        return f"{cannot}: start from the float export"
    if isinstance(node.op, Foreign) and not node.op.is_standard:
        return f"{cannot}: export the model without it, or give a --cann_home that has its plugin"
    return None


def _no_parser(
    nodes: tuple[str, ...], keys: Iterable[tuple[str, int, str]], toolkit: Toolkit
) -> Objection:
    """The keys are written as in ATC's log. Those that another opset would not mend come first."""
    never, elsewhere, too_new = [], [], []
    for domain, opset, op_type in keys:
        key, opsets = f"{domain}::{opset}::{op_type}", toolkit.opsets(domain, op_type)
        if not opsets:
            never.append(key)
        elif domain == ONNX_DOMAIN and opset > toolkit.newest_opset >= opsets[-1]:
            too_new.append(key)
        else:
            nearest = min(opsets, key=lambda each: abs(each - opset))
            elsewhere.append(f"{key} (the nearest is for opset {nearest})")
    causes = [f"ATC has no parser for {', '.join(never + elsewhere)}"] if never or elsewhere else []
    hint = PREPARE
    if too_new:
        last = toolkit.newest_opset
        causes.append(f"ATC's parsers end at opset {last}, so it has none for {', '.join(too_new)}")
        hint += "" if never else f", or export the model at opset {last} or below"
    return Objection("exact_key", nodes, "; ".join(causes), hint, _NO_PARSER)
