"""One package for each network, and the devices, batching and weight files that they share."""
