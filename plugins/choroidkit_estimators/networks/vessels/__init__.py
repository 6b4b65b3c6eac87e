"""The U-Net that segments vessel lumens in the choroid."""
