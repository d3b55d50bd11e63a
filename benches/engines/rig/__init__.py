"""Runs the real gpu-scaler binary against engines that other people wrote. See README.md."""
