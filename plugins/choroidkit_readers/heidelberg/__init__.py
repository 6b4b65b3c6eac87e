"""Heidelberg Spectralis exports."""
