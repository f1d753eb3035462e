"""A model for other programs: as JSON, as ONNX, or as a scikit-learn estimator."""
