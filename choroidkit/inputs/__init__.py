"""Find and load a user's inputs: scans, scan lists, manifests and masks."""
