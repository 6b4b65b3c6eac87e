"""The commonly quoted axial length that each manufacturer's lateral scale assumes."""

REFERENCE_LENGTHS_MM = {"topcon": 24.39, "zeiss": 24.46}
