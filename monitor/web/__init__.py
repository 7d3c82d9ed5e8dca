"""The editors' page and its API."""
