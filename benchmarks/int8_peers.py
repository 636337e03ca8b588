"""One peer's int8 model, as a whole process: int8_peers.py SETTING MODEL SAMPLES OUTPUT

Each quantises the two operands of every product by weights and no other tensor, with a scale for
each of a weight's channels. That is what `prepare --int8 all` does, and it is the peers' best case.
"""

import functools
import os
import sys
from pathlib import Path

import numpy as np
import onnx

PRODUCTS = "Conv", "ConvTranspose", "Gemm", "MatMul"


def products_by_weights(model):
    constants = {x.name for x in model.graph.initializer}
    return [x.name for x in model.graph.node if x.op_type in PRODUCTS and x.input[1] in constants]


def with_nncf(source, samples, target, model_type=None):
    os.environ["NNCF_CI"] = "1"  # No telemetry.
    import nncf
    from nncf.quantization.advanced_parameters import AdvancedQuantizationParameters

    model = onnx.load(source)
    products = products_by_weights(model)
    others = [x.name for x in model.graph.node if x.name not in products]
    quantised = nncf.quantize(
        model,
        nncf.Dataset(samples),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(samples),
        model_type=model_type and nncf.ModelType(model_type),
        ignored_scope=nncf.IgnoredScope(names=others, validate=False),
        advanced_parameters=AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.DISABLE),
    )
    onnx.save(quantised, target)


def with_onnxruntime(source, samples, target, method):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        rows = iter(samples)

        def get_next(self):
            return next(self.rows, None)

    quantization.quantize_static(
        source,
        target,
        Reader(),
        op_types_to_quantize=list(PRODUCTS),
        nodes_to_quantize=products_by_weights(onnx.load(source)),
        per_channel=True,
        calibrate_method=quantization.CalibrationMethod[method],
        extra_options={"OpTypesToExcludeOutputQuantization": list(PRODUCTS)},
    )


SETTINGS = {
    "NNCF mixed": with_nncf,
    "NNCF transformer": functools.partial(with_nncf, model_type="transformer"),  # SmoothQuant.
    "onnxruntime MinMax": functools.partial(with_onnxruntime, method="MinMax"),
    "onnxruntime Percentile": functools.partial(with_onnxruntime, method="Percentile"),
}

if __name__ == "__main__":
    setting, source, folder, target = sys.argv[1:]
    SETTINGS[setting](source, [dict(np.load(x)) for x in sorted(Path(folder).iterdir())], target)
