"""The hash in a kernel's name."""

from collections.abc import Mapping
from typing import Any, Final

from mspy.tbe.fields import Fields, Json
from mspy.tbe.text import dumps, encoded, murmur64a

_UNHASHED: Final = frozenset({"name", "ori_name", "pattern", "op_name"})


def kernel_hash(document: Mapping[str, Any]) -> int:
    """MindSpore 1.5's hash of a kernel JSON.

    It leaves out names, which are a fused kernel's only wiring, so different kernels can share it.
    """
    return murmur64a(hashed_bytes(document))


def hashed_bytes(document: Mapping[str, Any]) -> bytes:
    nodes = Fields(document, "kernel JSON").children("op_list")
    return encoded(dumps([_anonymous_node(node) for node in nodes]))


def _anonymous_node(node: Fields) -> Json:
    kept = {key: value for key, value in node.values.items() if key not in _UNHASHED}
    for key in kept.keys() & {"input_desc", "output_desc"}:
        kept[key] = [
            [without_name(desc) for desc in item] if isinstance(item, list) else without_name(item)
            for item in node.get(key, list)
        ]
    return kept


def without_name(desc: Any) -> Any:
    if isinstance(desc, dict):
        desc = desc.copy()
        desc.pop("name", None)
    return desc
