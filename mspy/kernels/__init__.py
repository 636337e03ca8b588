"""The device's kernels, each declared once as an operator. `contract.py` documents the hooks."""

from mspy.kernels.contract import KERNELS as KERNELS
from mspy.kernels.contract import DeviceOp as DeviceOp
from mspy.kernels.contract import KernelOp as KernelOp
from mspy.kernels.cube import *  # noqa: F403
from mspy.kernels.elementwise import *  # noqa: F403
from mspy.kernels.images import *  # noqa: F403
from mspy.kernels.lines import *  # noqa: F403
from mspy.kernels.moves import *  # noqa: F403
from mspy.kernels.quantisers import *  # noqa: F403
from mspy.kernels.recurrent import *  # noqa: F403
