"""A plot of each fit, for the user to check the captures."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from edgedenoise_bench import macbeth
from edgedenoise_runtime.physics import colour, simulation
from edgedenoise_runtime.sensor import Sensor

from .chart import ChartFit
from .darks import DarkMeasurement
from .flats import FlatMeasurement
from .shading import ShadingFit

MAX_POINTS_PER_SERIES = 3000


def plot_darks(darks: Sequence[DarkMeasurement], sensor: Sensor) -> Figure:
    figure, noise = Figure((15, 4), layout="constrained"), simulation.get_noise_model(sensor)
    black_axes, noise_axes, defect_axes = figure.subplots(1, 3)
    analog_gains = [dark.capture.analog_gain for dark in darks]
    for position, letter in enumerate(sensor.bayer):
        levels = [dark.means[position] for dark in darks]
        (points,) = black_axes.plot(analog_gains, levels, "o", label=f"{letter} ({position})")
        black_axes.axhline(sensor.black_levels[position], color=points.get_color(), linewidth=0.8)
    black_axes.set(xlabel="analog gain", ylabel="level", title="Black level")
    black_axes.legend()
    gains = np.linspace(0, max(analog_gains) * 1.1, 100)
    noise_axes.plot(analog_gains, [dark.compute_read_noise(sensor) for dark in darks], "o", label="measured")
    noise_axes.plot(gains, [noise.compute_terms(gain, 1)[1] for gain in gains], label="fit")
    noise_axes.set(xlabel="analog gain", ylabel="sigma / full scale / digital gain", title="Read noise")
    noise_axes.legend()
    height, width = darks[0].pixel_minima.shape
    defect_axes.plot(*np.reshape(sensor.defects, (-1, 2)).T, ".", markersize=2)
    defect_axes.set(xlim=(0, width), ylim=(height, 0), aspect=1, title=f"Defects: {len(sensor.defects)}")
    return figure


def plot_flats(flats: Sequence[FlatMeasurement], sensor: Sensor) -> Figure:
    figure, noise = Figure((7, 5), layout="constrained"), simulation.get_noise_model(sensor)
    axes = figure.subplots()
    flats_by_gain: dict[str, list[FlatMeasurement]] = {}
    for flat in flats:
        if flat.signals.size:
            flats_by_gain.setdefault(flat.capture.gain_label, []).append(flat)
    for gain_label, series in flats_by_gain.items():
        signals, variances = np.hstack([(flat.signals, flat.variances) for flat in series])
        step, capture = len(signals) // MAX_POINTS_PER_SERIES + 1, series[0].capture
        (points,) = axes.loglog(signals[::step], variances[::step], ".", alpha=0.15)
        line = np.geomspace(signals.min(), signals.max())
        fitted = noise.compute_variance_at(line, capture.analog_gain, capture.digital_gain)
        axes.loglog(line, fitted, color=points.get_color(), label=f"fit at {gain_label}")
    axes.set(xlabel="signal / full scale", ylabel="variance", title="Shot noise and PRNU")
    axes.tick_params(which="minor", labelbottom=False)
    axes.legend()
    return figure


def plot_lens_shading(fit: ShadingFit) -> Figure:
    figure = Figure((13, 6), layout="constrained")
    for channel, (measured_axes, corrected_axes) in enumerate(figure.subplots(2, 3).T):
        name = ("Red", "Green", "Blue")[channel]
        figure.colorbar(measured_axes.imshow(fit.response[..., channel]))
        figure.colorbar(corrected_axes.imshow(fit.corrected_response[..., channel], "coolwarm", vmin=0.95, vmax=1.05))
        measured_axes.set(title=f"{name}, measured", xticks=[], yticks=[])
        corrected_axes.set(title=f"{name}, corrected", xticks=[], yticks=[])
    return figure


def plot_charts(fits: Mapping[str, ChartFit]) -> Figure:
    figure = Figure((12, 4.5 * len(fits)), layout="constrained")
    rows = figure.subplots(len(fits), 2, squeeze=False)
    for (name, fit), (frame_axes, patch_axes) in zip(fits.items(), rows, strict=True):
        frame_axes.imshow(fit.preview)
        frame_axes.plot(*fit.patch_centres.T, "w+")
        frame_axes.set(title=f"Patches used for the preset {name}")
        pairs = np.stack([macbeth.get_linear_srgb(), fit.corrected_patches], axis=1).reshape(4, 12, 3)
        patch_axes.imshow(colour.encode_srgb(pairs).clip(0, 1), aspect=2)
        patch_axes.set(
            title=f"Reference | corrected. Mean CIEDE2000 {fit.error_before:.2f} before, {fit.error_after:.2f} after"
        )
        frame_axes.set_axis_off()
        patch_axes.set_axis_off()
    return figure
