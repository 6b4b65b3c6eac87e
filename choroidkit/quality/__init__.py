"""From issues to statuses: of a region, of each of its measures, and of a scan."""
