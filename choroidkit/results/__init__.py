"""Stored records as rows, tables, exports and methods text."""
