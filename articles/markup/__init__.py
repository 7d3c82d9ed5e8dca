"""Extract text and links from HTML."""
