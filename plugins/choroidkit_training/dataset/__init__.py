"""Split labelled scans, sample training crops from them, and load those in batches."""
