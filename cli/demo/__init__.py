"""The demo, and its sample of model-written articles."""
