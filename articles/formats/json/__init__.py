"""Third-party JSON: envelopes, article lists, stream splitting and inferred decoders."""
