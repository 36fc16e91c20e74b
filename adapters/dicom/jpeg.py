"""A pydicom plugin that decodes JPEG and JPEG-LS with imagecodecs: pydicom's one for 12-bit JPEG needs a GPL library.

The names `is_available` and `DECODER_DEPENDENCIES` are pydicom's.
"""

from importlib.util import find_spec
from typing import Any

from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

LIBRARY = "imagecodecs"
SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
DECODER_DEPENDENCIES = dict.fromkeys((*SYNTAXES, *uid.JPEGLSTransferSyntaxes), (LIBRARY,))
START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


def add_jpeg_decoder() -> None:
    """Registers the decoder with pydicom, once. The library is loaded when the first such image is read."""
    for syntax in DECODER_DEPENDENCIES:
        get_decoder(syntax).add_plugin("steadybeam", (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    return find_spec(LIBRARY) is not None


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    import imagecodecs

    if END_OF_IMAGE not in encoded[encoded.find(START_OF_SCAN) :]:  # libjpeg would make up the missing pixels
        raise ValueError("the image is cut short")
    pixels = (imagecodecs.jpeg8_decode if runner.transfer_syntax in SYNTAXES else imagecodecs.jpegls_decode)(encoded)
    if pixels.shape != (runner.rows, runner.columns):
        raise ValueError(f"it is not a grey image of {runner.rows} rows and {runner.columns} columns")
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return bytes(pixels.tobytes())
