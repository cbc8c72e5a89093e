"""Colour bias on simulated sensors that differ from the profile: in read noise, or in bit depth and digital gain."""

import dataclasses
import math
from dataclasses import dataclass

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.physics import simulation
from edgedenoise_runtime.sensor import Sensor

from . import flat_fields
from .methods import Process

GAINS_DB = (32, 45, 60)
READ_NOISES_ELECTRONS = (0.7, 2.0, 6.0)
DIGITAL_GAINS = (8, 16, 32)
# As a fraction of the code range: 64 at 10 bits.
PEDESTAL = 1 / 16


@dataclass(frozen=True)
class SensorVariation:
    """`gain_db` is the sensor's gain. The exposure is 1 / `digital_gain`, which the runtime then makes up."""

    bits: int
    gain_db: float
    read_noise_electrons: float
    digital_gain: int = 1


@dataclass(frozen=True)
class VariationErrors(flat_fields.FlatFieldErrors):
    variation: SensorVariation


def list_variations(sensor: Sensor) -> list[SensorVariation]:
    """Vary the read noise at 16 bits. Vary the digital gain at 10 bits, with `sensor` at an analog gain of 1."""
    noise = simulation.get_noise_model(sensor)
    electron, read_sigma = noise.compute_terms(1, 1)
    unity_gain_db = 20 * math.log10(noise.conversion_gain)
    return [
        *(SensorVariation(16, gain_db, electrons) for gain_db in GAINS_DB for electrons in READ_NOISES_ELECTRONS),
        *(SensorVariation(10, unity_gain_db, read_sigma / electron, digital_gain) for digital_gain in DIGITAL_GAINS),
    ]


def apply_variation(sensor: Sensor, variation: SensorVariation) -> Sensor:
    """Return `sensor` with a pedestal, and with the bit depth and the read noise of `variation`."""
    noise = simulation.get_noise_model(sensor)
    # Noise before the amplifier is a constant number of electrons at every gain.
    noise = dataclasses.replace(noise, ct1n=variation.read_noise_electrons / noise.nsat, ct2n=0.0)
    return dataclasses.replace(
        simulation.create_simulated_sensor(sensor),
        bits=variation.bits,
        black_level=PEDESTAL * 2**variation.bits,
        white_level=None,
        noise=noise,
    )


def measure_variation(process: Process, sensor: Sensor, variation: SensorVariation) -> VariationErrors:
    sensor = apply_variation(sensor, variation)

    def denoise_mosaic(mosaic: Array, seed: int) -> Array:
        noisy = flat_fields.add_centred_noise(mosaic / variation.digital_gain, sensor, variation.gain_db, seed)
        frame = RawFrame(simulation.digitize(noisy, sensor), sensor)
        return process(frame, white_balance=sensor.default_wb_gains, digital_gain=variation.digital_gain)

    return VariationErrors(**vars(flat_fields.measure_flat_fields(denoise_mosaic, sensor)), variation=variation)
