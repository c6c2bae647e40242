"""Image headers, decoding and encoding."""
