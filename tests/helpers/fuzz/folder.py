"""Compiled and sharded folders, each packed into one JSON object of its files."""

import json
import re
import tempfile
import zlib
from pathlib import Path

import numpy as np
from helpers.fuzz._json import mutate, parsed
from helpers.fuzz._programs import programs, run_if_small

import mspy
from mspy.cli.example import example
from mspy.parallel.storage import SHARDED
from mspy.support.folders import digest

__all__ = ["consume", "mutate", "seeds"]


def packed(saveable):
    """JSON files stand as their content, and the others as their length."""
    with tempfile.TemporaryDirectory() as folder:
        saveable.save(folder)
        files = {
            path.relative_to(folder).as_posix(): json.loads(path.read_text())
            if path.suffix == ".json"
            else path.stat().st_size
            for path in Path(folder).rglob("*.*")
        }
    return json.dumps(files).encode()


def seeds():
    graph = example()[0]
    plans = [mspy.shard(graph, devices=2, cost_model="mindspore_training", fully_use_devices=True)]
    plans += [mspy.shard(graph, devices=devices, memory_limit=110_000) for devices in (2, 4)]
    return list(map(packed, [*programs()[::4], *plans * 8]))


def file_bytes(content):
    sized = type(content) is int and 0 <= content < 1 << 20
    return bytes(content) if sized else json.dumps(content).encode()


def unpack(files, folder):
    for name, content in files.items():
        if re.fullmatch(r"(\w{1,20}/)?[\w-]{1,100}\.\w{1,4}", name, re.ASCII):
            if name == SHARDED.index_file and isinstance(content, dict):
                # Sign it again, or no edit would get any further.
                content["crc32"] = {
                    Path(other).name: zlib.crc32(file_bytes(x)) for other, x in files.items()
                }
                content["sha256"] = digest(content)
            if name == "program.json" and isinstance(content, dict):
                content.pop("crc32", None)
                content["weights_crc32"] = zlib.crc32(file_bytes(files.get("weights.bin")))
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(file_bytes(content))


def consume(data):
    files = parsed(data) or {}
    with tempfile.TemporaryDirectory() as folder:
        unpack(files, Path(folder))
        if SHARDED.index_file in files:
            mspy.load_plan(folder).run([np.ones((1, 32, 64), np.float32)])
        else:
            run_if_small(mspy.load_program(folder).executable())
