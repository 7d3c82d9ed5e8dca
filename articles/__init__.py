"""The input and output record types, with a reader for each input format."""
