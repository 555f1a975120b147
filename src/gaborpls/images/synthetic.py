"""Seeded synthetic faces and scenes, for the demo, the tests and the benchmarks.

A face is an ellipse shaded by axis-aligned Gaussian blobs. Each blob is the outer product of two vectors, so
one small matrix product renders them all. Random numbers are hashes of counters, so that each image can be
generated independently.
"""

import io
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from gaborpls.errors import InputError

MAX_SIZE = 4096
_CHUNK_PIXELS = 1 << 17
_NOISE_OFFSETS = 1 << 16
_NOISE_AMPLITUDE = 4  # gray levels
_MARK_COUNT = 28

# The right half of the mean face, in image widths from the center. Depth scales a blob's shift with pose.
_MEAN_FEATURES = np.array(
    [
        # x, y, width, height, amplitude, depth
        [0.200, -0.110, 0.100, 0.055, -0.25, 0.3],  # eye socket
        [0.200, -0.105, 0.075, 0.022, +0.35, 0.3],  # white of the eye
        [0.200, -0.105, 0.030, 0.028, -0.85, 0.3],  # iris
        [0.200, -0.135, 0.070, 0.013, -0.30, 0.3],  # eyelid
        [0.210, -0.210, 0.095, 0.024, -0.50, 0.5],  # brow
        [0.230, +0.070, 0.110, 0.090, +0.12, 0.4],  # cheek
        [0.000, +0.020, 0.035, 0.120, +0.10, 1.0],  # bridge of the nose
        [0.080, +0.070, 0.025, 0.070, -0.14, 0.7],  # side of the nose
        [0.045, +0.130, 0.032, 0.020, -0.45, 0.9],  # nostril
        [0.060, +0.265, 0.085, 0.016, -0.36, 0.6],  # mouth
        [0.000, +0.310, 0.085, 0.030, -0.10, 0.6],  # lower lip
        [0.170, -0.500, 0.260, 0.130, -0.50, 0.0],  # hair
    ]
)
_FEATURE_VARIATION = np.array([0.012, 0.015, 0, 0, 0, 0]) + np.abs(_MEAN_FEATURES) * [
    0,
    0,
    0.25,
    0.25,
    0.35,
    0,
]
# The feature whose displacement each feature shares, so the parts of an eye, nose or mouth move together.
_ANCHOR_INDICES = [0, 0, 0, 0, 4, 5, 6, 6, 6, 9, 9, 11]
_MEAN_MARK = np.array([0, 0.03, 0.05, 0.05, 0, 0.4])
_MARK_VARIATION = np.array([0.36, 0.40, 0.03, 0.03, 0.22, 0])


def synthetic_faces(
    n_people: int,
    per_person: int,
    *,
    size: int = 64,
    seed: int = 0,
    first_person: int = 0,
    first_image: int = 0,
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Generate synthetic grayscale face crops and their subject labels.

    An image depends only on `seed`, `size`, its subject label and its index within the subject.

    Parameters
    ----------
    n_people : int
        Number of subjects.
    per_person : int
        Number of images per subject.
    size : int, default=64
        Height and width in pixels, from 1 to 4096.
    seed : int, default=0
        Non-negative random seed.
    first_person : int, default=0
        Label of the first subject. Use it to extend a gallery with new subjects.
    first_image : int, default=0
        Index of each subject's first image. Use it to generate new probes of the same subjects.

    Returns
    -------
    images : ndarray of shape (n_people * per_person, size, size)
        Face crops of dtype uint8, grouped by subject.
    labels : ndarray of shape (n_people * per_person,)
        Subject labels of dtype int64, ascending from `first_person`.

    Raises
    ------
    InputError
        If an argument is negative or `size` is out of range.

    Examples
    --------
    >>> from gaborpls.images.synthetic import synthetic_faces
    >>> images, labels = synthetic_faces(2, 3, size=32)
    >>> images.shape
    (6, 32, 32)
    >>> labels.tolist()
    [0, 0, 0, 1, 1, 1]
    """
    nonnegative_arguments = {
        "n_people": n_people,
        "per_person": per_person,
        "seed": seed,
        "first_person": first_person,
        "first_image": first_image,
    }
    for name, value in nonnegative_arguments.items():
        if value < 0:
            raise InputError(f"{name} must be 0 or more; got {value}")
    if not 1 <= size <= MAX_SIZE:
        raise InputError(f"size must be from 1 to {MAX_SIZE}; got {size}")

    labels = np.repeat(np.arange(first_person, first_person + n_people, dtype=np.int64), per_person)
    image_indices = np.tile(np.arange(first_image, first_image + per_person), n_people)
    rng = np.random.default_rng(seed)
    root_key = rng.integers(2**64, size=1, dtype=np.uint64)
    subject_keys = _hash_counters(root_key, labels)
    image_keys = _hash_counters(~subject_keys, image_indices)
    # Noise is the XOR of two windows on one random buffer, which is far cheaper than sampling it per image.
    # With one window, two images of a large gallery would share their noise, and match because of it.
    noise_buffer = rng.integers(-128, 128, _NOISE_OFFSETS + size**2, np.int8)
    noise_windows = sliding_window_view(noise_buffer, size**2)

    images = np.empty((len(labels), size, size), np.uint8)
    chunk_size = max(1, _CHUNK_PIXELS // size**2)
    for start in range(0, len(images), chunk_size):
        chunk = slice(start, start + chunk_size)
        faces = _render_faces(subject_keys[chunk], image_keys[chunk], size)
        first_offsets = image_keys[chunk] % _NOISE_OFFSETS
        second_offsets = (image_keys[chunk] >> 32) % _NOISE_OFFSETS
        noise = noise_windows[first_offsets] ^ noise_windows[second_offsets]
        faces += np.float32(_NOISE_AMPLITUDE / 128) * noise.reshape(faces.shape)
        images[chunk] = faces.clip(0, 255, out=faces)
    return images, labels


def _hash_counters(keys: NDArray[np.uint64], counters: NDArray[Any]) -> NDArray[np.uint64]:
    """Return the outputs at `counters` of the SplitMix64 generators seeded with `keys`."""
    state = keys + (counters + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ (state >> 31), np.uint64)


def _sample_uniform(keys: NDArray[np.uint64], count: int) -> NDArray[np.float32]:
    """Return `count` uniform samples in [-1, 1) for each key."""
    high_bits = _hash_counters(keys[:, None], np.arange(count)) >> 40
    return np.asarray(high_bits / 2**23 - 1, np.float32)


def _build_blobs(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each subject's mirrored features and random marks, in the columns of `_MEAN_FEATURES`."""
    feature_samples, mark_samples = np.split(samples, [len(_MEAN_FEATURES)], axis=1)
    displacements = feature_samples[:, _ANCHOR_INDICES, :2]
    deviations = np.concatenate([displacements, feature_samples[..., 2:]], axis=2)
    right_features = _MEAN_FEATURES + _FEATURE_VARIATION * deviations
    left_features = right_features * [-1, 1, 1, 1, 1, 1]
    marks = _MEAN_MARK + _MARK_VARIATION * mark_samples
    return np.concatenate([left_features, right_features, marks], axis=1, dtype=np.float32)


def _render_faces(
    subject_keys: NDArray[np.uint64], image_keys: NDArray[np.uint64], size: int
) -> NDArray[np.float32]:
    """Render noiseless faces. `subject_keys` seed the identity, and `image_keys` the pose and lighting."""
    sample_count = 6 * (1 + len(_MEAN_FEATURES) + _MARK_COUNT)
    subject_samples = _sample_uniform(subject_keys, sample_count).reshape(len(subject_keys), -1, 6)
    skin_tone, head_width, head_height = subject_samples[:, 0, :3].T[..., None, None]
    blobs = _build_blobs(subject_samples[:, 1:])
    x, y, width, height, amplitude, depth = blobs.transpose(2, 0, 1)[..., None]
    image_samples = _sample_uniform(image_keys, 9 + blobs.shape[1])
    shift_x, shift_y, zoom, roll, yaw, pitch = image_samples[:, :6].T[..., None, None]
    exposure, light_x, light_y = image_samples[:, 6:9].T[..., None, None]
    amplitude = amplitude * (1 + 0.4 * image_samples[:, 9:, None])

    grid = (np.arange(size, dtype=np.float32) + 0.5) / size - 0.5
    zoomed_grid = grid * (1 + 0.05 * zoom)
    grid_x = zoomed_grid + 0.025 * shift_x
    grid_y = zoomed_grid + 0.025 * shift_y
    center_x = x - 0.08 * roll * y + 0.04 * yaw * depth
    center_y = y + 0.08 * roll * x + 0.02 * pitch * depth
    horizontal_profiles = _evaluate_gaussian((grid_x - center_x) / width)
    vertical_profiles = _evaluate_gaussian((grid_y - center_y) / height)
    faces = (amplitude * vertical_profiles).mT @ horizontal_profiles + 1

    ellipse_x = grid_x / (0.46 + 0.04 * head_width)
    ellipse_y = grid_y / (0.57 + 0.05 * head_height)
    squared_radius = np.square(ellipse_x) + np.square(ellipse_y).mT
    faces *= np.clip(3.5 * (1.1 - squared_radius), 0.3, 1)
    brightness = 160 + 25 * skin_tone + 25 * exposure
    lighting = 1 + 0.7 * light_x * grid + 0.4 * (light_y * grid).mT
    faces *= brightness * lighting
    return np.asarray(faces, np.float32)


def _evaluate_gaussian(distance: NDArray[Any]) -> NDArray[Any]:
    # The clamp keeps products of two tails out of the subnormal range, where arithmetic is slow.
    return np.asarray(np.exp(-np.minimum(np.square(distance), 20)))


def paste_into_scene(face: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Paste `face` on a random background, scaled by 1 to 4, rotated up to 15 degrees and JPEG-compressed."""
    scale = rng.uniform(1, 4)
    patch_size = (round(face.shape[1] * scale), round(face.shape[0] * scale))
    patch = Image.fromarray(face).resize(patch_size)
    angle = rng.uniform(-15, 15)
    patch = patch.convert("LA").rotate(angle, Image.Resampling.BICUBIC, expand=True)
    scene_size = max(patch.size) * rng.uniform(1.6, 3, 2)
    width, height = scene_size.astype(int).tolist()
    scene = _draw_background(width, height, rng)
    left, top = rng.integers([width - patch.width, height - patch.height]).tolist()
    scene.paste(patch, (left, top), patch)
    jpeg_buffer = io.BytesIO()
    scene.save(jpeg_buffer, "JPEG", quality=85)
    return np.array(Image.open(jpeg_buffer))


def _draw_background(width: int, height: int, rng: np.random.Generator) -> Image.Image:
    scene = Image.fromarray(rng.integers(40, 216, (6, 6), np.uint8)).resize((width, height))
    canvas = ImageDraw.Draw(scene)
    for draw_shape in (canvas.rectangle, canvas.ellipse, canvas.line) * 10:
        top_left = rng.uniform(-0.1, 1, 2) * scene.size
        bottom_right = top_left + rng.uniform(0.02, 0.3, 2) * scene.size
        draw_shape((*top_left, *bottom_right), fill=int(rng.integers(256)))
    return scene.filter(ImageFilter.BoxBlur(1))
