"""ONNX files, read and written without the `onnx` package."""
