"""File and message I/O: atomic writes, hashes, paths, tables, output directories and logging."""
