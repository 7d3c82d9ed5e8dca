"""The model file, its parts and its migrations."""
