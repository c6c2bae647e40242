"""Datasets for training loops written in PyTorch. No other package imports this one."""
