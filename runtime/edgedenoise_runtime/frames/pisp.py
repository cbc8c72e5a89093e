"""Raspberry Pi 5 compressed raw (PiSP mode 1), as Linux specifies V4L2_PIX_FMT_PISP_COMP1_*.

A block of 8 pixels is two little-endian 32-bit words: one for the even pixels and one for the odd pixels. The two LSBs
of a word select its quantization mode, and the other 30 bits hold four quantization indices, q0 to q3.
"""

import functools

import cv2
import numpy as np

from ..arrays import Array

# libcamera subtracts this level before compression. The format does not record it.
LEVEL_OFFSET = 2048
# The smallest step of each quantization mode, in 16-bit levels.
QUANTIZATION_STEPS = (16, 64, 128, 256)
ESCAPE_MODE = 3
_INDEX_COUNT = 1024
_STRIP_WORD_COUNT = 1 << 15


@functools.cache
def _build_level_lut() -> Array:
    """Return the 16-bit level at `mode * _INDEX_COUNT + q`."""
    indices = np.arange(_INDEX_COUNT)
    # The step doubles above index 320 in mode 0, and above index 94 in mode 3.
    knees = np.array([320, _INDEX_COUNT, _INDEX_COUNT, 94])[:, None]
    levels = (indices + (indices - knees).clip(0)) * np.array(QUANTIZATION_STEPS)[:, None]
    return np.asarray((levels + LEVEL_OFFSET).clip(0, 65535), np.uint16).ravel()


@functools.cache
def _build_base_lut() -> Array:
    """Map bits 0 to 17 of a delta-coded word to four `_build_level_lut` indices, packed in a uint64.

    They are q1 and q2, between the bases to which the 7-bit fields of q0 and q3 add.
    """
    words = np.arange(1 << 18, dtype=np.int32)
    mode, minimum, difference = words & 3, words >> 2 & 511, (words >> 11) - 64
    q1, q2 = minimum + (-difference).clip(0), minimum + difference.clip(0)
    is_absolute = (mode == 2) & (minimum >= 384)
    q1, q2 = np.where(is_absolute, minimum, q1), np.where(is_absolute, 384 + (words >> 11), q2)
    max_base = np.where(mode == 2, 384, _INDEX_COUNT)
    indices = np.stack([(q1 - 64).clip(0, max_base), q1, q2, (q2 - 64).clip(0, max_base)], axis=1)
    return np.asarray(indices + mode[:, None] * _INDEX_COUNT, "<u2").view("<u8").ravel()


@functools.cache
def _build_escape_lut() -> Array:
    """Map a 15-bit field of mode 3, 2816 * (q0 >> 4) + 16 * q1 + (q0 & 15), to two indices packed in a uint32."""
    high_bits, remainder = np.divmod(np.arange(1 << 15), 2816)
    indices = np.stack([high_bits << 4 | remainder & 15, remainder >> 4], axis=1)
    return np.asarray(indices + ESCAPE_MODE * _INDEX_COUNT, "<u2").view("<u4").ravel()


def _decode_words(words: Array) -> Array:
    """Return the (word count, 4) levels of a flat int64 array of words."""
    indices = _build_base_lut().take(words & 0x3FFFF)
    indices += (words >> 18 & 127 | words >> 25 << 48).view(np.uint64)
    escaped = np.flatnonzero(words & 3 == ESCAPE_MODE)
    fields = np.stack([words[escaped] >> 2 & 0x7FFF, words[escaped] >> 17], axis=1)
    indices[escaped] = _build_escape_lut().take(fields).view("<u8").ravel()
    return _build_level_lut().take(indices.view("<u2")).reshape(-1, 4)


def decompress_rows(rows: Array) -> Array:
    """Decode uint8 `rows`, whose length is a multiple of 8, to uint16 samples of the same shape."""
    blocks = np.ascontiguousarray(rows).view("<u4").reshape(-1, 2)
    samples = np.empty((len(blocks), 4, 2), np.uint16)
    # Strips keep the temporary arrays in the CPU cache.
    for start in range(0, len(blocks), _STRIP_WORD_COUNT // 2):
        strip = slice(start, start + _STRIP_WORD_COUNT // 2)
        cv2.merge([_decode_words(blocks[strip, phase].astype(np.int64)) for phase in (0, 1)], samples[strip])
    return samples.reshape(rows.shape)
