"""Editors' rules: `always` or `never` assign a label when a query matches."""
