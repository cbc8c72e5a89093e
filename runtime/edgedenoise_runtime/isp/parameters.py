"""The settings of every ISP stage for one frame. The float reference, the LUT path and the C kit all read them."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Gains, Matrix
from ..sensor import IDENTITY, Sensor

UNITY: Gains = (1.0, 1.0, 1.0)
# Each sample of a 2x2 Bayer pattern counts once, which gives the least noise when the channels are equal.
GRAY_WEIGHTS = (0.25, 0.5, 0.25)

ToneCurve = str | tuple[float, ...]
ShadingGrid = tuple[tuple[Gains, ...], ...]
Defects = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class IspParameters:
    """Signals are fractions of full scale: 0 at the black level of `sensor`, and 1 at its white level.

    Only the CFA, levels, bit depth and alignment are read from `sensor`. `from_sensor` also takes its other stages.
    """

    sensor: Sensor
    digital_gain: float = 1.0
    # The gain for each colour in the input LUT. Postprocessing divides it out.
    input_gains: Gains = UNITY
    defects: Defects = ()
    # The signal at which the sensor clips, and the gain on colour outputs that brings it to white.
    saturation: float = 1.0
    highlight_gain: float = 1.0
    lens_shading: ShadingGrid | None = None
    white_balance_gains: Gains = UNITY
    ccm: Matrix = IDENTITY
    monochrome: bool = False
    tone_curve: ToneCurve | None = None
    # The bit depth of raw output, if it is not the sensor's.
    raw_bits: int | None = None

    @classmethod
    def from_sensor(cls, sensor: Sensor) -> "IspParameters":
        """Return the profile's stages at a gain of 1, with its first white balance preset."""
        return cls(
            sensor,
            defects=sensor.defects,
            lens_shading=sensor.lens_shading,
            white_balance_gains=sensor.default_wb_gains,
            ccm=sensor.ccm,
            monochrome=sensor.monochrome,
            tone_curve=sensor.tone_curve,
        )

    @property
    def gain_before_clip(self) -> float:
        """The total gain at the highlight clip. It takes `saturation` to at least 1, so highlights stay neutral."""
        return max(self.digital_gain * self.highlight_gain, 1 / self.saturation)

    def compute_channel_gains(self) -> Array:
        """Return the (3,) gains from the network's output to the highlight clip, without lens shading."""
        white_balance_gains = UNITY if self.monochrome else self.white_balance_gains
        return np.asarray(np.divide(white_balance_gains, self.input_gains) * self.gain_before_clip)

    def compute_colour_matrix(self) -> Array:
        """Return the (3, 3) matrix from the highlight clip to linear sRGB. It includes any attenuation."""
        attenuation = self.digital_gain * self.highlight_gain / self.gain_before_clip
        return np.asarray(np.array([GRAY_WEIGHTS] * 3 if self.monochrome else self.ccm) * attenuation)

    def compute_camera_gains(self) -> Array:
        """Return the (3,) gains from the network's output to camera RGB with `digital_gain`."""
        return np.asarray(self.digital_gain / np.array(self.input_gains))

    def compute_raw_levels(self) -> tuple[tuple[float, ...], float]:
        """Return the four black levels and the white level of raw output, in LSB-aligned code values."""
        scale = 2.0 ** ((self.raw_bits or self.sensor.bits) - self.sensor.bits)
        white_level = min(self.sensor.effective_white_level * scale, 2 ** (self.raw_bits or self.sensor.bits) - 1)
        return tuple(level * scale for level in self.sensor.black_levels), white_level

    def compute_raw_shift(self) -> int:
        """Return the number of bits below the LSB of raw output in a 16-bit word. The input's MSB position is kept."""
        extra_bits = (self.raw_bits or self.sensor.bits) - self.sensor.bits
        return max(self.sensor.alignment_shift - extra_bits, 0)
