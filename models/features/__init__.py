"""Feature extraction: text to words, words to terms, and terms to weighted vectors."""
