"""A seeded OCT simulator, which gives B-scans with known boundaries and lumens."""
