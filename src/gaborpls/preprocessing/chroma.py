"""Opponent-color maps of face crops."""

import numpy as np

from gaborpls._utils.arrays import Array

# Added to R + G + B, as a fraction of the crop's brightest value, so that dark pixels do not amplify noise.
_INTENSITY_OFFSET_FRACTION = 0.05


def compute_chroma(channels: Array) -> Array:
    """Return (R - G) / S and (R + G - 2B) / 2S for a (3, h, w) crop, where S is the offset sum."""
    channels = np.maximum(channels, 0)
    red, green, blue = channels / (channels.max() or 1)
    intensity = red + green + blue + np.float32(_INTENSITY_OFFSET_FRACTION)
    return np.stack([(red - green) / intensity, ((red + green) / 2 - blue) / intensity])
