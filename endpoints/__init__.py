"""Code shared by all HTTP servers: probes, metrics and access control."""
