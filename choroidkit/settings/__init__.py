"""Processing configs and jobs, and the flags and pipeline files that define them."""
