"""JPEG CTs, read with no GPL library."""

from importlib import import_module

import imagecodecs
import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate
from pydicom.pixels import pixel_array

import_module("steadybeam.adapters.dicom")  # adds the decoder
RAMP = np.add.outer(np.arange(128), 30 * np.arange(128))


def sample(name):
    return dcmread(get_testdata_file(name, download=False))


def decoded(syntax, encoded, bits, signed=0):
    image = sample("CT_small.dcm")
    image.update({"BitsStored": bits, "HighBit": bits - 1, "PixelRepresentation": signed})
    image.file_meta.TransferSyntaxUID, image.PixelData = syntax, encapsulate([encoded])
    return pixel_array(image, decoding_plugin="steadybeam")


def lossless(values, bits):
    return imagecodecs.jpeg8_encode((values % 2**bits).astype("u2"), lossless=True, predictor=1, bitspersample=bits)


def test_another_programs_jpeg_ls_gives_the_original():
    found = pixel_array(sample("MR_small_jpeg_ls_lossless.dcm"), decoding_plugin="steadybeam")
    np.testing.assert_array_equal(found, pixel_array(sample("MR_small.dcm")))


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("signed", [0, 1])
def test_lossless_jpeg_keeps_values_and_signs(bits, signed):
    values = RAMP - 2000 * signed
    np.testing.assert_array_equal(decoded(uid.JPEGLosslessSV1, lossless(values, bits), bits, signed), values)


def test_twelve_bit_lossy_jpeg_is_near():
    encoded = imagecodecs.jpeg8_encode(RAMP.astype("u2"), level=100, bitspersample=12)
    np.testing.assert_allclose(decoded(uid.JPEGExtended12Bit, encoded, 12), RAMP, atol=2)


def test_no_pixel_is_made_up():
    with pytest.raises(RuntimeError, match="cut short"):
        decoded(uid.JPEGLosslessSV1, lossless(RAMP, 12)[:2000], 12)
    with pytest.raises(RuntimeError, match="128 rows"):
        decoded(uid.JPEGLosslessSV1, lossless(RAMP.reshape(64, 256), 12), 12)
