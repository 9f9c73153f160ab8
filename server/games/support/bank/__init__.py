"""The bank as a desk: what support plays with `tools=true`."""
