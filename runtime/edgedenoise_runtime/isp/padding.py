"""Reading a region of a frame through the input LUTs, with mirrored padding outside the frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..arrays import Array
from . import lut


def extract_padded_region(frame: Array, top: int, left: int, height: int, width: int, luts: Sequence[Array]) -> Array:
    """Return a region that may extend past `frame`, after `luts`: one, or four for the region's 2x2 pattern.

    Mirroring about the outermost pixel keeps the Bayer phase.
    """
    frame_height, frame_width = frame.shape[:2]
    if top >= frame_height - 1 or left >= frame_width - 1:
        # Mirroring needs at least two lines of the frame.
        return extract_padded_region(frame, top - 2, left - 2, height + 2, width + 2, luts)[2:, 2:]
    inside = frame[max(top, 0) : top + height, max(left, 0) : left + width]
    above, before = max(-top, 0), max(-left, 0)
    below, after = height - above - inside.shape[0], width - before - inside.shape[1]
    if len(luts) > 1:
        luts = [luts[position ^ (above % 2 * 2 + before % 2)] for position in range(4)]
    region = np.empty((height, width, *frame.shape[2:]), luts[0].dtype)
    inside = lut.apply_cfa_luts(inside, luts, region[above : height - below, before : width - after])
    if above or below or before or after:
        # OpenCV does not copy a source that is already the interior of the destination.
        cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_REFLECT_101, region)
    return region
