"""ONNX exports. These modules need the packages of the `onnx` extra."""
