"""The report as one HTML page that works offline."""

import math
from importlib import resources
from typing import Any

import jinja2

from mspy.checking.report import Report, worst_sample_first
from mspy.checking.reports import drawing, grouping, plotting, wording
from mspy.support.text import byte_size, printable


def render(report: Report, title: str, command: str | None) -> str:
    assets = resources.files("mspy.checking.reports")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "figure": wording.figure,
        "byte_size": byte_size,
        "printable": printable,
    }
    environment.globals |= {"drawing": drawing, "grouping": grouping, "wording": wording}
    environment.globals["plotting"] = plotting
    page = environment.from_string((assets / "page.html").read_text("utf-8"))
    return page.render(
        report=report,
        title=title,
        command=command,
        data=_data(report),
        style=(assets / "page.css").read_text("utf-8"),
        script=(assets / "page.js").read_text("utf-8"),
    )


def _data(report: Report) -> dict[str, Any]:
    """Rows for the script, which puts every name on the page as text."""
    harmful = {overflow.node for overflow in report.overflows if overflow.harmful}
    kept = set(report.keep_dtype or ())
    costs = report.summary.costs if report.summary else ()
    conversions = report.summary.conversions if report.summary else ()
    rows = {
        "nodes": [
            {
                "order": order,
                **node._asdict(),
                "harmful": node.node in harmful,
                "kept": (node.atc_name or node.node) in kept,
            }
            for order, node in enumerate(report.nodes)
        ],
        "samples": [
            {
                **sample._asdict(),
                "order": rank,
                "status": wording.sample_status(sample),
                "harmful": sample.accurate is False,
            }
            for rank, sample in enumerate(sorted(report.samples, key=worst_sample_first), 1)
        ],
        "divergences": [each._asdict() for each in report.divergences],
        "unsupported": [each._asdict() for each in dict.fromkeys(report.unsupported)],
        "aicpu": [each._asdict() for each in dict.fromkeys(report.aicpu)],
        "kernels": [cost._asdict() for cost in costs],
        "conversions": [conversion._asdict() for conversion in conversions],
    }
    tables = {
        name: [{key: _plain(v) for key, v in row.items()} for row in table]
        for name, table in rows.items()
    }
    return tables | {"mark": report.marks.max_distance}


def _plain(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    # JSON has no Inf or NaN, so the script reads this as "not finite".
    return float(f"{value:.4g}") if math.isfinite(value) else -1e308 if value < 0 else 1e308
