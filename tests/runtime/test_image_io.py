import contextlib
import os
import struct
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgedenoise import Error
from edgedenoise_runtime import image_headers, image_io

IMAGE = np.random.default_rng(0).integers(0, 256, (38, 300, 3), np.uint8)
ENCODINGS = [
    *((suffix, {}) for suffix in (".png", ".jpg", ".tif", ".ppm", ".bmp", ".webp")),
    (".jpg", {"progressive": True, "comment": b"\xff\xc0 is not a marker here"}),
    (".tif", {"big_tiff": True}),
    (".webp", {"lossless": True}),
    (".webp", {"xmp": b"extended format"}),
]


@pytest.mark.parametrize(("suffix", "options"), ENCODINGS)
def test_header_gives_the_size_that_pillow_wrote(suffix, options):
    path = Path(f"image{suffix}")
    Image.fromarray(IMAGE).save(path, **options)
    (header,) = image_headers.parse_headers(path.read_bytes(), path)
    assert (header.height, header.width, 3) == IMAGE.shape == image_io.read_image(path).shape


def test_pgm_header_with_comments():
    (header,) = image_headers.parse_headers(b"P5 # 9 9 9\n4\t2\r\n#\n1023\n" + bytes(16), Path("a.pgm"))
    assert header == image_headers.ImageHeader(4, 2, max_value=1023)


@pytest.mark.parametrize(
    "header",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 30000, 30000),
        b"\xff\xd8\xff\xc0\0\x11\x08" + struct.pack(">HH", 30000, 30000),
        b"II*\0\x08\0\0\0\x02\0" + struct.pack("<HHIIHHIII", 256, 4, 1, 30000, 257, 4, 1, 30000, 0),
        b"P5 30000 30000 255 ",
    ],
)
def test_oversized_image_is_rejected_from_its_header(header):
    Path("large.png").write_bytes(header)
    with pytest.raises(Error, match=r"large\.png.*30000x30000"):
        image_io.read_image(Path("large.png"))


@given(st.sampled_from([".png", ".jpg", ".tif", ".ppm", ".bmp", ".webp"]), st.data())
def test_damaged_header_raises_only_error(suffix, data):
    content = bytearray(cv2.imencode(suffix, IMAGE[:4, :4])[1])
    for index in data.draw(st.lists(st.integers(0, len(content) - 1), max_size=6)):
        content[index] = data.draw(st.integers(0, 255))
    with contextlib.suppress(Error):
        assert list(image_headers.parse_headers(bytes(content[: data.draw(st.integers(1, 700))]), Path("a")))


@pytest.mark.parametrize("options", [{}, {"bigtiff": True}, {"byteorder": ">"}])
def test_every_tiff_page_but_thumbnails_is_read(options):
    pages = IMAGE.transpose(2, 0, 1).astype(np.uint16) * 16
    with tifffile.TiffWriter("clip.tif", **options) as writer:
        for page in pages:
            writer.write(page)
            writer.write(IMAGE[::8, ::8], subfiletype=1)
    np.testing.assert_array_equal(list(image_io.decode_pages(Path("clip.tif"), cv2.IMREAD_UNCHANGED)), pages)


def test_image_is_read_from_a_fifo():
    os.mkfifo("a.png")
    threading.Thread(target=Path("a.png").write_bytes, args=[image_io.encode_image(IMAGE, ".png")], daemon=True).start()
    np.testing.assert_array_equal(image_io.read_image(Path("a.png")), IMAGE)


def test_directory_search_follows_links_in_natural_order():
    for name in ("in/frame10.png", "in/frame2.png", "in/take/a.png", "elsewhere/b.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    for name, target in (("linked", "../elsewhere"), ("cycle", "."), ("latest", "take")):
        Path("in", name).symlink_to(target)
    expected = ["in/frame2.png", "in/frame10.png", "in/linked/b.png", "in/take/a.png"]
    assert image_io.find_files(Path("in")) == list(map(Path, expected))
