"""The analysis of one scan, in memory."""
