"""Flower, with pages for runs, dead letters and flows."""

from onward.web.server import serve

__all__ = ["serve"]
