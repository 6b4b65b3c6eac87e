"""The residual U-Net that locates the ILM, BM, CSI and fovea."""
