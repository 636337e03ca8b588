"""Running the corpus's models in onnxruntime, as the judge of inference and simplifying."""

import numpy as np
import onnxruntime
from harness import corpus_inputs


def sized_inputs(name):
    """The model's own inputs, and the same at another batch size and, for text, length."""
    feed = corpus_inputs(name)
    other = {k: np.concatenate([x[:, :37] if x.ndim == 2 else x] * 2) for k, x in feed.items()}
    return [feed, other]


def run(model, feeds):
    """The outputs for each feed, computed node by node as written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    return [session.run(None, feed) for feed in feeds]
