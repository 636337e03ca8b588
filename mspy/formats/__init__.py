"""ONNX and MindIR, in and out."""
