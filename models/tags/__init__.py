"""Many tags, and names: a sparse label tree and a tag list, joined by a reranker."""
