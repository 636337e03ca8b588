"""Against MindSpore 1.5.1's own hashes and records."""

import json

import pytest

from mspy.tbe import Registry, dumps, kernel_hash, kernel_json, kernel_type, read_kernel
from mspy.tbe.hashing import hashed_bytes

SAMPLES = {
    "int": 1,
    "float": 0.1,
    "bool": True,
    "str": "NCHW",
    "listInt": [1, 2],
    "listFloat": [0.5],
    "listUInt64": [2**63],
    "listListInt": [[1], [2]],
}


@pytest.fixture(scope="module")
def upstream(shared):
    return Registry.load(shared / "tbe/op_info.jsonl")


def test_every_case_is_reproduced(shared, upstream):
    cases = [json.loads(path.read_text()) for path in sorted(shared.glob("tbe/cases/*.json"))]
    assert cases
    for case in cases:
        for mode, wanted in case["modes"].items():
            document = kernel_json(case["input"], mode, upstream, **case["settings"])
            assert dumps(document, indent=1) == json.dumps(
                wanted["expected"], indent=1, sort_keys=True
            )
            assert len(hashed_bytes(document)) == wanted["hashed_bytes"]
            assert kernel_hash(document) == int(wanted["upstream_hash"])
            assert kernel_hash(wanted["expected"]) == int(wanted["upstream_hash"])


def test_every_record_is_written_and_read_back(shared, upstream):
    lines = (shared / "tbe/op_info.jsonl").read_text().splitlines()
    assert len(lines) == len(upstream) == 363
    for line in lines:
        registry = Registry([json.loads(line)])
        (record,) = registry
        shape = [-1 if record.dynamic_shape else 2, 20, 3, 3]
        tensor = {"shape": shape, "dtype": "float16", "format": "NC1HWC0"}
        description = {
            "op": record.op_name,
            "attrs": {attr.name: SAMPLES[attr.type] for attr in record.attrs if attr.required},
            "inputs": [tensor] * len(record.inputs),
            "outputs": [tensor] * len(record.outputs),
        }
        for mode in ("select", "check", "build"):
            document = json.loads(dumps(kernel_json(description, mode, registry)))
            assert document["fusion_op_name"] == f"{record.kernel_name}_{kernel_hash(document)}_0"
        (node,) = read_kernel(document, runnable=False).nodes
        assert node.type == kernel_type(record.op_name)
        assert (len(node.inputs), len(node.outputs)) == (len(record.inputs), len(record.outputs))
        assert description["attrs"].keys() <= node.attrs.keys()


def test_the_built_in_table_agrees_with_upstream(upstream):
    def signature(record):
        slots = [
            [(slot.name, slot.param_type, slot.reshape_type) for slot in slots]
            for slots in (record.inputs, record.outputs)
        ]
        attrs = [attr._replace(default=attr.default.removeprefix("None")) for attr in record.attrs]
        return record.kernel_name, record.pattern, slots, attrs

    ours = {r.op_name: signature(r) for r in Registry.built_in() if r.op_name in upstream}
    assert len(ours) > 50
    assert ours == {op: signature(upstream.find(op)) for op in ours}
