"""Applying rulesets to an ONNX file. These modules need onnx and onnxruntime."""
