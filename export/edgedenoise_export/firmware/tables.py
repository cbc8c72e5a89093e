"""The fixed-point LUTs and settings of the C library, computed with the runtime's own formulas."""

import math

import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.contract import Contract
from edgedenoise_runtime.isp import defects, digital_gain, statistics, tone_curve
from edgedenoise_runtime.isp.linear_image import get_sample_positions
from edgedenoise_runtime.isp.output_formats import BT709
from edgedenoise_runtime.isp.parameters import Defects, IspParameters, ToneCurve
from edgedenoise_runtime.options import MAX_DIGITAL_GAIN
from edgedenoise_runtime.physics import colour

GAMMA_LUT_SIZE = 65_536
# The fast path sums three rounded LUT entries, so its index is within 1.5 of the exact one.
MAX_INDEX_ERROR = 1.5
# What that error may become in 8-bit code values.
MAX_CODE_ERROR = 0.7
# With this scale the LUT covers linear values from -2.5 to 3.5, which is enough for the CCMs of real sensors.
MIN_GAMMA_SCALE = 10_901


def to_fixed_point(values: object, fractional_bits: int = 16) -> Array:
    return np.asarray(np.rint(np.asarray(values, np.float64) * 2**fractional_bits), np.int64)


def encode_input_signal(contract: Contract, signal: Array) -> Array:
    return contract.input.quantize(colour.INPUT_CURVES[contract.input_curve](signal))


def find_input_thresholds(contract: Contract) -> Array:
    """Return the lowest Q31 signal that reaches each input code above the minimum, by bisection of the curve."""
    min_code, max_code = encode_input_signal(contract, np.array([-1.0, 1.0])).tolist()
    codes = np.arange(min_code + 1, max_code + 1)
    thresholds = np.full(len(codes), 2**31)
    for bit in reversed(range(32)):
        thresholds -= 2**bit * (encode_input_signal(contract, (thresholds - 2**bit) / 2**31) >= codes)
    return thresholds


def build_output_lut(contract: Contract) -> Array:
    """Return the Q30 linear signal for each byte of the output tensor."""
    codes = np.arange(256, dtype=np.uint8).view(contract.output.dtype)
    return to_fixed_point(colour.decode_sqrt(contract.output.dequantize(codes).astype(np.float64)), 30)


def choose_gamma_range(curve: ToneCurve | None) -> tuple[int, int]:
    """Return the index of black in the gamma LUT, and the number of indices from black to white.

    A steeper `curve` needs more indices, which leaves fewer for the out-of-gamut results of the CCM.
    """
    encoded = tone_curve.encode_with_tone_curve(np.linspace(0, 1, GAMMA_LUT_SIZE), curve)
    max_slope = 255 * np.diff(encoded).max() * GAMMA_LUT_SIZE
    scale = min(max(math.ceil(max_slope * MAX_INDEX_ERROR / MAX_CODE_ERROR), MIN_GAMMA_SCALE), GAMMA_LUT_SIZE - 1)
    return (GAMMA_LUT_SIZE - 1 - scale) // 2, scale


def build_gamma_lut(curve: ToneCurve | None) -> Array:
    black_index, scale = choose_gamma_range(curve)
    return np.pad(tone_curve.build_gamma_lut(np.uint8, scale, curve), (black_index, 0), "edge")[:GAMMA_LUT_SIZE]


def compute_ycbcr_matrix() -> Array:
    """Return BT709 for inputs that are centred on 128. An offset rounds the sum, and compensates truncated products."""
    offsets = BT709 @ (128, 128, 128, 1) + 0.5
    return np.column_stack([to_fixed_point(BT709[:, :3], 15), to_fixed_point(offsets, 7) + 1])


def list_zone_samples(width: int, height: int) -> Array:
    """Return the (rows, columns, 2) positions (y, x) from which `FrameStatistics.zone_means` is computed."""
    row_count, column_count = (statistics.SAMPLES_PER_ZONE_SIDE * count for count in statistics.ZONE_GRID_SHAPE)
    positions = get_sample_positions(height, width, (row_count, column_count))
    return np.stack(positions, axis=1).reshape(row_count, column_count, 2)


def list_defect_replacements(defect_positions: Defects, width: int, height: int) -> list[tuple[int, list[int]]]:
    """Return the pixel index of each defect and those of its sources, sorted and without duplicates."""
    targets, sources = defects.find_replacement_sources(defect_positions, height, width)
    return sorted(dict(zip(targets.tolist(), sources.tolist(), strict=True)).items())


def choose_max_input_gain(contract: Contract) -> float:
    """Return `Stream`'s limit of the gain before the network for a frame of little noise."""
    if not contract.split_digital_gain:
        return MAX_DIGITAL_GAIN
    full_scale = contract.sensor.effective_white_level - float(np.mean(contract.sensor.black_levels))
    return max(digital_gain.MAX_QUANTIZATION_STEP * full_scale, 1)


def convert_settings(parameters: IspParameters, max_input_gain: float) -> dict[str, object]:
    """Return the members of an `edn_settings_t`."""
    sensor = parameters.sensor
    return {
        "black_levels": to_fixed_point(sensor.black_levels),
        "white_level": to_fixed_point(sensor.effective_white_level),
        "digital_gain": to_fixed_point(parameters.digital_gain),
        "max_input_gain": to_fixed_point(max_input_gain),
        "white_balance_gains": to_fixed_point(parameters.white_balance_gains),
        "ccm": to_fixed_point(parameters.ccm),
        "bayer_bits": parameters.raw_bits or sensor.bits,
        "monochrome": parameters.monochrome,
    }
