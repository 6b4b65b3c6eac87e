"""Fit one smooth thickness surface, to drop outlier CSI segments and interpolate short gaps."""

from choroidkit.surface.fitting import fit_surface, is_too_wide, remove_inferred

__all__ = ["fit_surface", "is_too_wide", "remove_inferred"]
