"""Configuration, targets, planning, summary and writer of `synth balance`."""
