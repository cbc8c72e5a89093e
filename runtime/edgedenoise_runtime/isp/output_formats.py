"""The output formats: their shapes and types, and the conversion to NV12."""

import cv2
import numpy as np

from ..arrays import Array
from ..errors import Error

OUTPUT_FORMATS = ("srgb8", "srgb16", "linear", "nv12", "raw")
NEUTRAL_CHROMA = 128


def _create_bt709_matrix() -> Array:
    """Full-range R'G'B' to limited-range Y'CbCr, with the offsets as a fourth column (ITU-R BT.709-6)."""
    luma = np.array([0.2126, 0.7152, 0.0722])
    blue, red = (np.eye(3)[2] - luma) / 1.8556, (np.eye(3)[0] - luma) / 1.5748
    return np.column_stack([np.array([219 * luma, 224 * blue, 224 * red]) / 255, [16, NEUTRAL_CHROMA, NEUTRAL_CHROMA]])


BT709 = _create_bt709_matrix()


def allocate_output(output: str, height: int, width: int, raw_dtype: np.dtype[np.generic], out: Array | None) -> Array:
    """Return a new array for the format `output`, or `out` once it is validated."""
    if output == "nv12" and (height % 2 or width % 2):
        raise Error(f"nv12 needs an even width and height, and the frame's size is {width}x{height}")
    shape = {"nv12": (height * 3 // 2, width), "raw": (height, width)}.get(output, (height, width, 3))
    dtype = np.dtype({"srgb16": "uint16", "linear": "float32", "raw": raw_dtype.name}.get(output, "uint8"))
    if out is None:
        return np.empty(shape, dtype)
    if not isinstance(out, np.ndarray) or out.shape != shape or out.dtype != dtype:
        actual = f"{out.dtype} {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
        raise Error(f"out must be a {dtype} array of shape {shape} for {output}, not {actual}")
    if not out.flags.writeable or not out.flags.c_contiguous:
        raise Error("out must be writeable and C-contiguous")
    return out


def write_nv12_rows(srgb: Array, start: int, out: Array) -> None:
    """Write an even number of rows into the NV12 frame `out`, from row `start`. `srgb` is uint8 RGB or gray."""
    (row_count, width), height = srgb.shape[:2], len(out) // 3 * 2
    luma, chroma = out[start : start + row_count], out[height + start // 2 : height + (start + row_count) // 2]
    if srgb.ndim == 2:
        cv2.convertScaleAbs(srgb, luma, BT709[0, :3].sum(), BT709[0, 3])
        chroma[...] = NEUTRAL_CHROMA
        return
    ycbcr = cv2.transform(srgb, BT709)
    cv2.extractChannel(ycbcr, 0, luma)
    subsampled = cv2.resize(ycbcr, (width // 2, row_count // 2), interpolation=cv2.INTER_AREA)
    cv2.mixChannels([subsampled], [chroma.reshape(-1, width // 2, 2)], [1, 0, 2, 1])
