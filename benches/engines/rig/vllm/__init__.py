"""Plays a scenario against vLLM's real scheduler."""

from . import headless

__all__ = ["headless"]
