import io
import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps, TiffTags

from gaborpls.errors import InputError
from gaborpls.images.reading import is_image, read_image

COLOR_IMAGE = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
GRAYSCALE_IMAGE = np.asarray(Image.fromarray(COLOR_IMAGE).convert("L"))


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(GRAYSCALE_IMAGE).save(tmp_path / f"untagged.{suffix}")
    Image.fromarray(GRAYSCALE_IMAGE).save(tmp_path / f"tagged.{suffix}", exif=exif)
    untagged = read_image(tmp_path / f"untagged.{suffix}")
    expected = [untagged, untagged[:, ::-1], untagged[::-1, ::-1], untagged[::-1]]
    expected += [untagged.T, untagged.T[:, ::-1], untagged.T[::-1, ::-1], untagged.T[::-1]]
    assert_array_equal(read_image(tmp_path / f"tagged.{suffix}"), expected[orientation - 1])
    with Image.open(tmp_path / f"tagged.{suffix}") as image:
        if suffix != "tif":  # Pillow transposes a TIFF when loading it.
            assert_array_equal(read_image(image), expected[orientation - 1])
            assert image.size == (20, 12)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
@pytest.mark.parametrize(
    ("tag", "field_type", "count"),
    [(ExifTags.Base.XResolution, TiffTags.ASCII, 4), (ExifTags.Base.Make, TiffTags.FLOAT, 1)],
)
def test_orientation_is_applied_when_another_exif_tag_has_wrong_type(
    tmp_path, suffix, tag, field_type, count
):
    header = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2)  # The directory's offset and entry count.
    orientation_entry = struct.pack("<HHII", ExifTags.Base.Orientation, TiffTags.SHORT, 1, 6)
    malformed_entry = struct.pack("<HHI4s", tag, field_type, count, b"abc")
    exif = header + orientation_entry + malformed_entry + bytes(4)
    Image.fromarray(GRAYSCALE_IMAGE).save(tmp_path / f"untagged.{suffix}")
    Image.fromarray(GRAYSCALE_IMAGE).save(tmp_path / f"malformed.{suffix}", exif=exif)
    expected = np.rot90(read_image(tmp_path / f"untagged.{suffix}"), -1)
    assert_array_equal(read_image(tmp_path / f"malformed.{suffix}"), expected)


@pytest.mark.parametrize("suffix", ["png", "pgm", "tif"])
def test_16_bit_values_are_scaled_to_8_bit_range(tmp_path, suffix):
    Image.fromarray(GRAYSCALE_IMAGE.astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    assert_array_equal(read_image(tmp_path / f"a.{suffix}"), GRAYSCALE_IMAGE.astype(np.float32), strict=True)


def test_float_files_keep_their_values(tmp_path):
    Image.fromarray(GRAYSCALE_IMAGE / np.float32(255)).save(tmp_path / "a.tif")
    assert_array_equal(read_image(tmp_path / "a.tif"), GRAYSCALE_IMAGE / np.float32(255))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "CMYK", "LA", "P", "1"])
def test_mode_conversion_matches_pillow_regardless_of_suffix(tmp_path, mode):
    image = Image.fromarray(COLOR_IMAGE).convert(mode)
    image.save(tmp_path / "김.happy", "TIFF")
    assert_array_equal(read_image(str(tmp_path / "김.happy")), np.asarray(image.convert("L")), strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "f2", "f4", ">f8"])
def test_read_image_accepts_any_real_dtype_and_layout(dtype):
    for pixels in (
        GRAYSCALE_IMAGE,
        GRAYSCALE_IMAGE[..., None],
        COLOR_IMAGE,
        np.dstack([COLOR_IMAGE, np.full((12, 20), 255)]),
    ):
        grayscale = read_image(np.asfortranarray(pixels.astype(dtype))[::-1])
        assert grayscale.flags.c_contiguous
        assert grayscale.dtype == (np.uint8 if dtype == "u1" else np.float32)
        assert_allclose(grayscale, GRAYSCALE_IMAGE[::-1], atol=0.51)
    assert_array_equal(read_image((GRAYSCALE_IMAGE.astype(int) * 257).astype(">u2")), GRAYSCALE_IMAGE)
    assert read_image(np.array([[True, False]])).tolist() == [[255, 0]]


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.full((2, 2), np.nan), "NaN"),
        (np.full((2, 2, 3), 1e300), "beyond float32"),
        (np.zeros(5), r"shape \(5,\)"),
        (np.zeros((0, 5)), "shape"),
        (np.zeros((2, 2), complex), "complex"),
        (np.broadcast_to(0.0, (20_000, 20_000)), "120,000,000 pixels"),
    ],
)
def test_read_image_rejects_invalid_arrays(pixels, message):
    with pytest.raises(InputError, match=message):
        read_image(pixels)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "corrupt"),
        (b"P5 9 9 255 abc", "truncated"),
        (b"P5 12000 12000 255 ", "120,000,000 pixels"),
        (b"P5 90000 90000 255 ", "120,000,000 pixels"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\n", "supported image format"),
    ],
)
def test_invalid_file_error_includes_path(tmp_path, monkeypatch, content, message):
    monkeypatch.delattr(subprocess, "Popen")
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.jpg.*{message}"):
        read_image(tmp_path / "bad.jpg")


def test_only_regular_files_are_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path / "pipe", tmp_path / "absent", tmp_path:
        assert not is_image(path)
        with pytest.raises(InputError, match=r"not a file|no such file"):
            read_image(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(["JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP"]), st.integers(0, 99), st.binary())
def test_corrupt_file_decodes_or_raises_input_error(tmp_path_factory, image_format, byte_offset, patch):
    buffer = io.BytesIO()
    Image.fromarray(COLOR_IMAGE).save(buffer, image_format)
    buffer.seek(byte_offset)
    buffer.write(patch)
    path = tmp_path_factory.mktemp("corrupt") / "image"
    path.write_bytes(buffer.getvalue())
    try:
        assert read_image(path).ndim == 2
    except InputError as error:
        assert str(path) in str(error)


@pytest.mark.filterwarnings("error")
def test_public_samples_match_pillow_when_read_in_threads(data):
    paths = [path for path in data.glob("formats/*/*") if path.suffix not in ("", ".README")]
    assert len(paths) > 150
    with ThreadPoolExecutor(2) as pool:
        for path, grayscale in zip(paths, pool.map(read_image, paths), strict=True):
            with Image.open(path) as image:
                if image.mode.startswith("I"):
                    is_transparent = np.asarray(image) == image.info.get("transparency")
                    assert_allclose(
                        grayscale, np.where(is_transparent, 128, np.asarray(image) / 257), rtol=1e-6
                    )
                else:
                    foreground = ImageOps.exif_transpose(image).convert("RGBA")
                    background = Image.new("RGBA", foreground.size, (128, 128, 128))
                    expected = np.asarray(Image.alpha_composite(background, foreground).convert("L"), int)
                    assert_allclose(grayscale, expected, atol=int(image.has_transparency_data))


def test_16_bit_white_is_zero_tiff_is_inverted(tmp_path):
    grayscale = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray((255 - grayscale) * 257).save(tmp_path / "inverted.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(read_image(tmp_path / "inverted.tif"), grayscale)


def test_cielab_image_gives_lightness_channel(tmp_path):
    Image.new("LAB", (4, 3), (90, 10, 200)).save(tmp_path / "lab.tif")
    np.testing.assert_array_equal(read_image(tmp_path / "lab.tif"), np.full((3, 4), 90))


def test_color_is_kept_only_for_color_sources(tmp_path):
    Image.fromarray(COLOR_IMAGE).save(tmp_path / "color.png")
    for source in tmp_path / "color.png", Image.fromarray(COLOR_IMAGE), COLOR_IMAGE:
        assert_array_equal(read_image(source, color=True), COLOR_IMAGE, strict=True)
    assert_allclose(read_image(COLOR_IMAGE.astype(np.uint16) * 257, color=True), COLOR_IMAGE)
    for source in GRAYSCALE_IMAGE, Image.fromarray(GRAYSCALE_IMAGE).convert("LA"):
        assert_array_equal(read_image(source, color=True), GRAYSCALE_IMAGE, strict=True)


@pytest.mark.parametrize("color", [False, True])
def test_alpha_is_composited_on_mid_gray(tmp_path, color):
    alpha = np.tile(np.array([0, 51, 255, 255], np.uint8), (12, 5))[..., None]
    rgba = np.dstack([COLOR_IMAGE, alpha])
    expected = read_image(COLOR_IMAGE * (alpha / 255) + 128 * (1 - alpha / 255), color=color)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    for source in tmp_path / "a.png", Image.fromarray(rgba), rgba, rgba * np.uint16(257), rgba.astype(float):
        assert_allclose(read_image(source, color=color), expected, atol=1.01)
    assert_allclose(255 * read_image(rgba / 255, color=color), expected, atol=0.01)


@pytest.mark.parametrize("mode", ["P", "L", "I;16"])
def test_transparent_value_is_composited(tmp_path, mode):
    Image.fromarray(np.array([[7, 0]], np.uint8)).convert(mode).save(tmp_path / "a.png", transparency=7)
    assert read_image(tmp_path / "a.png").tolist() == [[128, 0]]
