"""TBE kernel JSON, in the dialect of MindSpore 1.5: write, hash and read."""

from mspy.tbe.dialect import kernel_type
from mspy.tbe.hashing import kernel_hash
from mspy.tbe.jobs import job_json, save_job
from mspy.tbe.kernel import Kernel, Node, Tensor, TensorFacts
from mspy.tbe.program import ProgramKernel, program_kernel
from mspy.tbe.reader import load_kernel, read_kernel
from mspy.tbe.registry import Registry
from mspy.tbe.singleop import singleop_json
from mspy.tbe.text import dumps
from mspy.tbe.writer import kernel_json

__all__ = [
    "Kernel",
    "Node",
    "ProgramKernel",
    "Registry",
    "Tensor",
    "TensorFacts",
    "dumps",
    "job_json",
    "kernel_hash",
    "kernel_json",
    "kernel_type",
    "load_kernel",
    "program_kernel",
    "read_kernel",
    "save_job",
    "singleop_json",
]
