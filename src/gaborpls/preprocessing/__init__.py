"""From a decoded image to an aligned, photometrically normalized face crop."""
