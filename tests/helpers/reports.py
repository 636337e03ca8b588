"""Reports built by hand, with as much in every list as a large model gives."""

import dataclasses
import itertools
import math
import string

from mspy.ascend import Summary, Target
from mspy.checking.metrics import Marks
from mspy.checking.report import (
    Divergence,
    Finding,
    Fix,
    Mode,
    NodeReport,
    Obstacle,
    Output,
    Overflow,
    Report,
    SampleReport,
)

AWKWARD = (
    "</script>]]><img src=x onerror=\"document.title='owned'\">&\x1b[2J\0\udcff\uffff\nPASS: 平方"
)
# Names that no number tells apart, and that so cannot share a row.
WORDS = ["".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=2)]


def node(name, **fields):
    plain = NodeReport(name, "Mul", "core", "float16", -1.0, 2.0, 0, 0, 1e-3, 1e-4, 15.0)
    return plain._replace(**fields)


def passing(**fields):
    report = Report(
        Target.of("Ascend310P3"),
        Marks(),
        "x:1,8",
        seeded=False,
        outputs=(Output("y", 1.0, 1e-3, 0, True, share=0.02),),
        nodes=(node("a"), node("b", reads=(0,), headroom=2.5)),
        summary=Summary((), (), (), 0, 0),
        accurate=True,
        samples=(SampleReport("0.npz", True, "y", 1e-3, 0.02, ""),),
    )
    return dataclasses.replace(report, **fields)


def unjudged():
    return passing(
        accurate=None,
        samples=(SampleReport("0.npz", None, "y", math.nan, math.nan, ""),),
        finding=Finding("reference-not-finite", "b", "`b` gives NaN", (), "check the inputs"),
    )


def failing(name="norm"):
    """Every list is long, and `name` is in each."""
    names = [name, *WORDS]
    cache = [f"present.{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]
    outputs = [Output(each, 0.999, 1e-4 * k, 0, True, share=k / 99) for k, each in enumerate(cache)]
    nodes = [
        node(each, reads=tuple(range(max(k - 3, 0), k)), error=k * 1e-3, overflowed=int(k % 9 == 0))
        for k, each in enumerate(names)
    ]
    return passing(
        accurate=False,
        outputs=(Output(name, 0.2, 3.0, 0, False, "top1", 60.0, "7 of 8 differ"), *outputs),
        nodes=(*nodes, node(f"{name} else", place="unreached", error=None, headroom=None)),
        samples=(
            *(
                SampleReport(f"{k}.npz", k % 4 > 0, name, 0.1, 0.5 if k % 4 else 2.0, "")
                for k in range(99)
            ),
            SampleReport(name, False, name, 3.0, 60.0, "7 of 8 differ"),
        ),
        finding=Finding("fp16-overflow", name, f"`{name}` overflows", (name, "a detail"), name),
        overflows=tuple(
            Overflow(each, "Mul", 1e6, 3, k % 2 == 0) for k, each in enumerate(names[::9])
        ),
        divergences=tuple(Divergence(each, "If", "takes the other branch", name) for each in names),
        aicpu=tuple(Obstacle(each, each, f"no {each} kernel", "") for each in names * 3),
        fix=Fix(
            True,
            tuple(names[:40]),
            (Output(name, 1.0, 1e-3, 0, True, "top1"), *outputs),
            12.0,
            tuple(names[:40]),
            tuple(
                Mode("Ascend310P3", each, each == "ah", 0.25, 9.0, 1, 30.0) for each in WORDS[:8]
            ),
            "found on 50 samples, and holds on 50 others",
        ),
    )
