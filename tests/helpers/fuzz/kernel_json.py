import json

from helpers.fuzz._json import mutate
from helpers.fuzz._programs import programs, run_if_small

from mspy.emulator.single import kernel_executable
from mspy.tbe.fields import parse_json

__all__ = ["consume", "mutate", "seeds"]


def seeds():
    documents = {key: d for program in programs() for key, d in program.contents.documents.items()}
    return [json.dumps(document).encode() for document in documents.values()]


def consume(data):
    run_if_small(kernel_executable(parse_json(data.decode(errors="replace"), "the kernel")))
