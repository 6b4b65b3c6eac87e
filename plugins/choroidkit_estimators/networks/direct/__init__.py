"""The CNN that regresses choroidal thickness from patches, without segmentation."""
