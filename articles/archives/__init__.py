"""Read a labelled archive for training or evaluation."""
