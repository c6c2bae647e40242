"""Loading, splitting and measuring datasets."""
