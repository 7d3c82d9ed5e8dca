"""Train a calibrated model from labelled articles."""
