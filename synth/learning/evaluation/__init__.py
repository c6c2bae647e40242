"""Average precision and intervals, from saved matches."""
