"""The static HTML report of a results directory."""
