"""Random geometric, photometric and lesion augmentations of training crops."""
