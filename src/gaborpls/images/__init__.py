"""Image input and output: listing, decoding, synthetic images and contact sheets."""
