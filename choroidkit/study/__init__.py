"""Statistics over many scans: group summaries, longitudinal change and agreement."""
