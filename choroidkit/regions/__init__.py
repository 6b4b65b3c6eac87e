"""The regions that every quantifier reports on, for every scan pattern."""

from choroidkit.regions.region import Region

__all__ = ["Region"]
