"""What ATC's parser makes of the model under test."""

import dataclasses
from collections.abc import Iterable, Iterator

from mspy.ascend import Target
from mspy.cann.model_file import branch_prefix
from mspy.cann.names import parsed_nodes
from mspy.cann.objections import Objection, Objections
from mspy.cann.parser import examine, no_onnx_form
from mspy.cann.toolkit import toolkit
from mspy.checking.report import NodeReport, Obstacle, Report
from mspy.formats.onnx.schema import GraphSource
from mspy.ir import Graph
from mspy.passes.inference import typed
from mspy.primitives.control.flow import If
from mspy.primitives.foreign import Foreign
from mspy.support.errors import ModelError, UnsupportedError


def objections_to(graph: Graph, target: Target) -> Objections:
    """A traced or MindIR graph is judged as the ONNX file that `prepare` would write."""
    cann = toolkit(target.cann_home)
    if graph.opset is None and not isinstance(graph.source, GraphSource):
        from mspy.cann.dialect import in_dialect  # Slow to import, and no ONNX file needs it.

        try:
            graph = in_dialect(graph, target.chip, cann).graph
        except UnsupportedError as error:
            return Objections((no_onnx_form(error),), ())
    return examine(graph, cann, target.chip, target.mode)


def runnable(graph: Graph, refusals: Iterable[Objection]) -> tuple[Graph, dict[str, Obstacle]]:
    """The typed graph, in which a node that is malformed in a way that ATC refuses is unknown.

    So the check lists that refusal with all the others. Any other conflict of types is raised.
    """
    forms = (each for each in refusals if each.rule in ("resize_inputs", "upsample_mode"))
    causes = {name: each for each in forms for name in each.nodes}
    try:
        return typed(graph), {}
    except ModelError as error:
        if error.node not in causes:
            raise
    graph, obstacles = graph.copy(), {}
    for node in parsed_nodes(graph):
        if cause := causes.get(node.name):
            obstacles[node.name] = Obstacle(node.name, node.op_type, cause.message, cause.hint)
            node.set_op(Foreign(op_type=node.op_type, domain="malformed", opsets=()))
    return typed(graph), obstacles


def under_own_names(report: Report, graph: Graph) -> Report:
    """The graph has ATC's names. A viewer of the model shows a branch's nodes without a prefix."""
    places = {name: (own, within) for name, own, within in _in_branches(graph, "", "")}

    def own(name: str) -> str:
        return places[name][0] if name in places else name

    def placed(node: NodeReport) -> NodeReport:
        if node.node not in places:
            return node
        name, within = places[node.node]
        return node._replace(node=name, within=within)

    return dataclasses.replace(
        report,
        nodes=tuple(map(placed, report.nodes)),
        finding=report.finding and report.finding._replace(node=own(report.finding.node)),
        overflows=tuple(x._replace(node=own(x.node)) for x in report.overflows),
        divergences=tuple(x._replace(node=own(x.node)) for x in report.divergences),
        unsupported=tuple(x._replace(node=own(x.node)) for x in report.unsupported),
        aicpu=tuple(x._replace(node=own(x.node)) for x in report.aicpu),
    )


def _in_branches(graph: Graph, prefix: str, within: str) -> Iterator[tuple[str, str, str]]:
    """ATC's name for each, its own, and the branches that hold it."""
    for node in graph.nodes:
        if not prefix and not node.op.subgraphs:
            continue
        own = node.name.removeprefix(prefix)
        if prefix:
            yield node.name, own, within
        if isinstance(node.op, If):
            for branch in "then_branch", "else_branch":
                path = f"{within}/{own}/{branch}" if within else f"{own}/{branch}"
                inner = getattr(node.op, branch)
                yield from _in_branches(inner, branch_prefix(node.name, branch), path)
        else:
            for body in node.op.subgraphs:
                yield from _in_branches(body, prefix, within)
