"""Encoders of raw file formats, written from each format's definition and without the product's code."""

import struct

import numpy as np

from support import LAYOUTS, NEUTRAL, THESIS_MATRIX, pack_frame

ALL_LAYOUTS = [
    *LAYOUTS,
    {"bits": 14, "packing": "raw14"},
    {"bits": 10, "alignment": "high14"},
    {"bits": 12, "alignment": "high14"},
]
PISP_OFFSET = 2048
PISP_LEVELS = [
    np.concatenate([np.arange(321) * 16, 5120 + np.arange(1, 400) * 32]),
    np.arange(1024) * 64,
    np.arange(512) * 128,
    np.concatenate([np.arange(95) * 256, 24064 + np.arange(1, 82) * 512]),
]


def encode_frame(frame, bits, packing=None, alignment="low", byte_order="little", padding=0, replicate=False):
    """Return the (height, stride) bytes of `frame`. `replicate` fills the bits below a sample as Jetson does."""
    if packing == "pisp":
        rows = compress_pisp(frame)[0]
    elif packing == "raw14":
        groups = frame.reshape(len(frame), -1, 4).astype(np.uint32)
        low_bits = ((groups & 63) << np.arange(0, 24, 6)).sum(axis=2).astype("<u4")[..., None].view(np.uint8)
        rows = np.concatenate([(groups >> 6).astype(np.uint8), low_bits[..., :3]], axis=2)
    elif alignment != "low":
        shift = (16 if alignment == "high" else 14) - bits
        words = frame << shift | (frame >> bits - shift if replicate else 0)
        rows = np.frombuffer(pack_frame(words, 16, byte_order=byte_order), np.uint8)
    else:
        rows = np.frombuffer(pack_frame(frame, bits, packing, byte_order), np.uint8)
    return np.pad(rows.reshape(len(frame), -1), ((0, 0), (0, padding)))


def compress_pisp(frame):
    """Return the bytes of a 16-bit `frame` in PiSP mode 1, and the quantized samples that they hold."""
    samples = (frame.astype(np.int64) - PISP_OFFSET).clip(0).reshape(-1, 4, 2).transpose(1, 0, 2).reshape(4, -1)
    words, quantized = np.zeros(samples.shape[1], np.int64), np.zeros_like(samples)
    for mode in (3, 2, 1, 0):
        levels = PISP_LEVELS[mode]
        q0, q1, q2, q3 = indices = np.searchsorted((levels[1:] + levels[:-1]) / 2, samples)
        if mode == 3:
            fields = [(2816 * (first >> 4) + 16 * second + (first & 15), 15) for first, second in ((q0, q1), (q2, q3))]
        else:
            is_absolute = (mode == 2) & (q1 >= 384) & (q2 >= 384)
            fields = [
                (np.where(is_absolute, q1, np.minimum(q1, q2)), 9),
                (np.where(is_absolute, q2 & 127, q2 - q1 + 64), 7),
                *(
                    (np.where((mode == 2) & (inner >= 448), outer - 384, outer - (inner - 64).clip(0)), 7)
                    for outer, inner in ((q0, q1), (q3, q2))
                ),
            ]
        word, shift, fits = mode, 2, (mode >= 2) | (samples.max(axis=0) <= levels[-1])
        for value, bit_count in fields:
            fits = fits & (value >= 0) & (value < 2**bit_count)
            word, shift = word | value << shift, shift + bit_count
        words, quantized = np.where(fits, word, words), np.where(fits, levels[indices], quantized)
    expected = (quantized + PISP_OFFSET).clip(0, 65535).reshape(4, -1, 2).transpose(1, 0, 2).reshape(frame.shape)
    return words.astype("<u4").view(np.uint8).reshape(frame.shape), expected


def create_rational_tag(code, values, type_code="2I"):
    return (
        code,
        type_code,
        np.size(values),
        [part for value in np.ravel(values) for part in (round(value * 1e4), 10000)],
    )


def encode_gain_map(gains, area, pitch=(2, 2), planes=(0, 1)):
    """Return a GainMap opcode. The corners of `gains` (rows, columns, planes) are at those of the active area."""
    row_count, column_count, plane_count = gains.shape
    spacing = 1 / (row_count - 1), 1 / (column_count - 1)
    body = struct.pack(">10I4dI", *area, *planes, *pitch, row_count, column_count, *spacing, 0, 0, plane_count)
    body += gains.astype(">f4").tobytes()
    return struct.pack(">4I", 9, 0x01030000, 1, len(body)) + body


def create_opcode_tag(code, opcodes):
    data = struct.pack(">I", len(opcodes)) + b"".join(opcodes)
    return code, 7, len(data), data


def write_tagged_dng(path, frame, order="BGGR", white_level=4095, tags=(), has_matrix=True):
    """Write a DNG with the extra `tags`. It is monochrome if `order` is None."""
    import tifffile

    srgb_to_xyz = [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
    xyz_to_camera = np.linalg.inv(srgb_to_xyz @ THESIS_MATRIX) / NEUTRAL[1]
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (50717, "H", 1, white_level), *tags]
    if order:
        tags += [(33421, "H", 2, (2, 2)), (33422, "B", 4, ["RGB".index(letter) for letter in order])]
        tags += [create_rational_tag(50721, xyz_to_camera, "2i"), (50778, "H", 1, 21)] * has_matrix
    tifffile.imwrite(path, frame, photometric="cfa" if order else "minisblack", extratags=tags, metadata=None)
    if not order:
        with tifffile.TiffFile(path, mode="r+") as tiff:
            tiff.pages[0].tags[262].overwrite(34892)  # LinearRaw
