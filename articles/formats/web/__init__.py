"""Read the files that web sites are built from or archived in."""
