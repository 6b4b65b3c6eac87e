"""Group summaries, with their tables, plots and methods text."""
