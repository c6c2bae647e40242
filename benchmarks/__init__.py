"""Benchmarks of synth's speed, memory and output quality."""
