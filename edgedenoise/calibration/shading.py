"""The lens shading grid, from frames of an evenly lit surface."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.physics import bayer
from edgedenoise_runtime.sensor import Sensor

from .captures import check_same_shape
from .flats import MIN_SIGNAL, FlatMeasurement, UnmeasurableError

# The grid's nodes, as (long side, short side).
NODE_COUNTS = (17, 13)
# The weight of the grid's third differences against one zone's error. They are near 0 for a lens, but not for noise.
SMOOTHNESS_WEIGHT = 1.0
# The mean signal below which an error in the black level would distort the grid.
MIN_MEAN_SIGNAL = 0.02
MAX_GAIN = 16
# A smaller correction is not worth its run time.
MIN_USEFUL_GAIN = 1.02
# A lens is brightest near the centre. Beyond this gain there, the illumination was uneven.
MAX_CENTRE_GAIN = 1.15
# The RMS deviation from uniformity that a corrected frame may have, beyond its noise.
MAX_RESIDUAL = 0.04


@dataclass(frozen=True)
class ShadingFit:
    """`grid` is (rows, columns, 3) gains. The responses are (rows, columns, 3) zones, normalized per colour."""

    grid: Array
    response: Array
    corrected_response: Array

    @property
    def is_useful(self) -> bool:
        return bool(self.grid.max() >= MIN_USEFUL_GAIN)


def _compute_interpolation_matrix(zone_count: int, node_count: int) -> Array:
    """Return the (zone_count, node_count) weights that interpolate the nodes linearly at the centres of the zones."""
    centres = (np.arange(zone_count) + 0.5) / zone_count * (node_count - 1)
    return np.asarray((1 - np.abs(centres[:, None] - np.arange(node_count))).clip(0))


def _fit_grid(response: Array) -> tuple[Array, Array]:
    """Return the gains that make the (rows, columns, 3) `response` uniform: at the grid's nodes, and at the zones."""
    row_count, column_count = sorted(NODE_COUNTS, reverse=response.shape[0] > response.shape[1])
    weights = np.kron(*map(_compute_interpolation_matrix, response.shape[:2], (row_count, column_count)))
    unit_grids = np.eye(row_count * column_count).reshape(row_count, column_count, -1)
    penalties = np.vstack([np.diff(unit_grids, 3, axis).reshape(-1, weights.shape[1]) for axis in (0, 1)])
    targets = np.concatenate([np.ones(len(weights)), np.zeros(len(penalties))])
    systems = (
        np.vstack([weights * zones[:, None], SMOOTHNESS_WEIGHT * penalties]) for zones in response.reshape(-1, 3).T
    )
    nodes = np.column_stack([np.linalg.lstsq(system, targets)[0] for system in systems])
    nodes /= nodes.min(axis=0)
    return nodes.reshape(row_count, column_count, 3), (weights @ nodes).reshape(response.shape)


def _is_well_exposed(flat: FlatMeasurement) -> bool:
    signals = flat.zone_signals
    return bool(signals.max() + 2 * flat.noise_sigma < 0.98 and signals.mean() > MIN_MEAN_SIGNAL)


def fit_lens_shading(flats: Sequence[FlatMeasurement], sensor: Sensor) -> ShadingFit:
    """Return the least-squares gains that make the sum of `flats` uniform. Each colour's smallest gain is 1."""
    check_same_shape([(flat.label, flat.shape) for flat in flats])
    paths = ", ".join(dict.fromkeys(str(flat.capture.path) for flat in flats))
    flats = [flat for flat in flats if _is_well_exposed(flat)]
    if not flats:
        raise UnmeasurableError(f"each frame of {paths} is too dark or partly saturated")
    # Dividing by the gain weights each frame by its number of electrons.
    total = np.sum([flat.zone_signals / (flat.capture.analog_gain * flat.capture.digital_gain) for flat in flats], 0)
    channel_weights = np.ones((4, 3)) if sensor.monochrome else np.eye(3)[list(bayer.get_channel_indices(sensor.bayer))]
    response = total @ channel_weights
    response /= response.max(axis=(0, 1)).clip(MIN_SIGNAL**2)
    if response.min() < 1 / MAX_GAIN:
        raise UnmeasurableError(f"part of {paths} has less than 1/{MAX_GAIN} of the peak signal")
    grid, zone_gains = _fit_grid(response)
    if grid.min() <= 0 or zone_gains[len(response) // 2, response.shape[1] // 2, 1] > MAX_CENTRE_GAIN:
        raise UnmeasurableError(f"{paths} is unevenly lit: it is not brightest near the centre")
    for flat in flats:
        corrected = (flat.zone_signals @ channel_weights * zone_gains)[..., 1] / channel_weights[:, 1].sum()
        zone_noise = flat.noise_sigma * zone_gains.max() * (corrected.size / (flat.shape[0] * flat.shape[1])) ** 0.5
        if corrected.std() - 2 * zone_noise > MAX_RESIDUAL * corrected.mean():
            raise UnmeasurableError(f"{flat.label} is unevenly lit: no smooth grid makes it and the others uniform")
    corrected_response = response * zone_gains
    return ShadingFit(grid.round(4), response, corrected_response / corrected_response.mean(axis=(0, 1)))
