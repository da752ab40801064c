"""Bringing an app's data from an earlier format to this one."""

from onward.ledger.link import Link


def upgrade(link: Link, prefix: str) -> None:
    """TODO"""
