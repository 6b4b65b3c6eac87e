"""Render B-scan overlays, en-face maps and statistical plots."""
