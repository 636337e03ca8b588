"""Every kernel test also compares NEON with the other sets. This one shows whether it could."""

import numpy as np
import pytest
from helpers import cube, neon
from helpers.cube import port


@pytest.mark.skipif(not neon.AVAILABLE, reason=f"needs {neon.COMPILER} and {neon.QEMU}, off Arm")
def test_neon_gives_the_portable_bits():
    description = cube.matmul(port((32, 304)), port((304, 48)), port((32, 48)))
    executable, _ = cube.executable_for(description, isa="portable")
    (kernel,) = executable.kernels.values()
    inputs = list(map(cube.poisoned, cube.normals(description), kernel.inputs))
    (result,) = neon.run(executable, inputs)
    assert result.any()
    assert np.array_equal(result, executable.run(inputs)[0])
