"""Online updates: a linear residual on a frozen model, and the labels of reviewed stories."""
