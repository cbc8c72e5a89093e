"""Applies the fits to a sensor profile, and writes it."""

import dataclasses
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from matplotlib.figure import Figure

from edgedenoise_runtime import serialization
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.frames import readers
from edgedenoise_runtime.outputs import OutputPolicy
from edgedenoise_runtime.physics import simulation
from edgedenoise_runtime.sensor import DEFAULT_SENSOR, Sensor

from . import chart, darks, defects, flats, plots, shading
from .captures import DEFAULT_PRESET_NAME, Capture

# The names of the measurements are stored in the `notes` of users' profiles.
BLACK_LEVEL, DEFECTS, LENS_SHADING = "black_level", "defects", "lens_shading"
READ_NOISE, READ_NOISE_AT_ONE_GAIN = "ct1n and ct2n", "read noise at one gain only"
SHOT_NOISE, COLOUR = "nsat and prnu", "ccm and white_balance"
_FIELDS_BY_MEASUREMENT = {
    BLACK_LEVEL: ("black_level", "black_level_by_bits"),
    READ_NOISE: ("noise",),
    READ_NOISE_AT_ONE_GAIN: ("noise",),
    DEFECTS: ("defects",),
    SHOT_NOISE: ("noise",),
    LENS_SHADING: ("lens_shading",),
    COLOUR: ("ccm", "white_balance", "ccm_by_preset"),
}
_NOTES = re.compile(r"Measured by edgedenoise calibrate: (.*?)\. The rest is from (.*)\.$", re.MULTILINE)
# A list of numbers, which tomli_w writes one to a line.
_NUMBER_LIST = re.compile(r"\[\n((?: +[-+.\de]+,\n)+) *\]")

log = logging.getLogger("edgedenoise")


def get_plot_path(profile_path: Path, name: str) -> Path:
    return profile_path.with_name(f"{profile_path.stem}-{name}.png")


def _load_base_profile(
    name: str | None, overrides: dict[str, Any], first_file: Path, previous: Sensor | None
) -> Sensor:
    """Return the profile that describes the captures, and supplies whatever is never measured."""
    if name:
        return Sensor.load(name, **overrides)
    if previous:
        # A packing belongs to one bit depth, and a stride to one packing and size.
        changed_keys = {key for key, value in overrides.items() if value != getattr(previous, key)}
        resets = {"packing": None} if changed_keys & {"bits", "packing"} else {}
        if changed_keys & {"bits", "packing", "size"}:
            resets |= {"stride": None, "frame_stride": None}
        return previous.replace(**resets | {"defects": ()} | overrides)
    if readers.is_camera_raw(first_file):
        # The as-shot gains describe that one frame, and would disable AWB for every frame read with the profile.
        return readers.read_raw(first_file, **overrides).sensor.replace(as_shot_gains=None)
    if not overrides.keys() & {"bits", "packing"}:
        raise Error("state the frames' bit depth with --bits or --sensor; edgedenoise inspect FILE proposes it")
    return Sensor.load(DEFAULT_SENSOR, **overrides)


@dataclasses.dataclass
class Calibration:
    """A profile in progress. Each `fit_` method replaces some fields of `sensor`, and the others keep their values."""

    sensor: Sensor
    base_name: str
    saved_plausibility_checks: bool
    measurements: list[str] = dataclasses.field(default_factory=list)
    user_notes: str = ""
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    figures: dict[str, Figure] = dataclasses.field(default_factory=dict)

    @classmethod
    def create(
        cls,
        base_profile: str | None,
        overrides: dict[str, Any],
        first_file: Path,
        previous: Sensor | None,
        skips_checks: bool,
    ) -> "Calibration":
        """Start from `base_profile` with `overrides`, and keep the measurements of the `previous` output.

        `skips_checks` disables the plausibility checks for this calibration, but not in the saved profile.
        """
        sensor = _load_base_profile(base_profile, overrides, first_file, previous)
        calibration = cls(sensor, sensor.name, sensor.plausibility_checks)
        if skips_checks:
            calibration.sensor = sensor.replace(plausibility_checks=False)
        if previous:
            calibration._keep_measurements(previous)
        if "black_level" in overrides:
            calibration.sensor = calibration.sensor.replace(black_level=overrides["black_level"])
            calibration._forget_measurements(BLACK_LEVEL)
        return calibration

    def _keep_measurements(self, previous: Sensor) -> None:
        match = _NOTES.search(previous.notes)
        self.user_notes = _NOTES.sub("", previous.notes).strip()
        if match:
            self.measurements = [name for name in match[1].split("; ") if name in _FIELDS_BY_MEASUREMENT]
            self.base_name = match[2] if self.sensor.name == previous.name else self.base_name
        remedy = "choose another output, or add --overwrite to discard its measurements"
        if self.sensor.bayer != previous.bayer:
            raise Error(f"the output profile has bayer={previous.bayer}, not {self.sensor.bayer}; {remedy}")
        if previous.defects and previous.size and self.sensor.size not in (None, previous.size):
            raise Error(f"the output profile's defects are for size={previous.size}, not {self.sensor.size}; {remedy}")
        # Without calibrate's notes, any field may be a measurement.
        measurements = self.measurements if match else _FIELDS_BY_MEASUREMENT
        keys = {key for name in measurements for key in _FIELDS_BY_MEASUREMENT[name]}
        keys |= {key for key in ("defects", "lens_shading", "tone_curve") if getattr(previous, key)}
        rescaled = previous.replace(packing=None, alignment="low", bits=self.sensor.bits)
        self.sensor = dataclasses.replace(self.sensor, **{key: getattr(rescaled, key) for key in keys})

    def _forget_measurements(self, *names: str) -> None:
        self.measurements = [name for name in self.measurements if name not in names]

    def _record_measurement(self, name: str, **fields: Any) -> None:
        self.sensor = self.sensor.replace(**fields)
        if name not in self.measurements:
            self.measurements.append(name)

    def set_max_analog_gain(self, max_analog_gain: float | None, dark_captures: Sequence[Capture]) -> None:
        """The default is the largest of several dark gains, or else the profile's value."""
        noise = simulation.get_noise_model_or_default(self.sensor)
        analog_gains = {capture.analog_gain for capture in dark_captures}
        if max_analog_gain is None:
            max_analog_gain = max(analog_gains) if len(analog_gains) > 1 else noise.max_analog_gain
        self.sensor = self.sensor.replace(noise=dataclasses.replace(noise, max_analog_gain=max_analog_gain))

    def fit_darks(self, captures: Sequence[Capture], finds_defects: bool) -> None:
        measured = [darks.measure_dark(capture, self.sensor) for capture in captures]
        black_level = darks.fit_black_level(measured, self.sensor)
        self._record_measurement(BLACK_LEVEL, black_level=black_level, black_level_by_bits={})
        noise = darks.fit_read_noise(measured, self.sensor, simulation.get_noise_model(self.sensor))
        has_several_gains = len({capture.analog_gain for capture in captures}) > 1
        self._forget_measurements(READ_NOISE, READ_NOISE_AT_ONE_GAIN)
        self._record_measurement(READ_NOISE if has_several_gains else READ_NOISE_AT_ONE_GAIN, noise=noise)
        if finds_defects:
            self._record_measurement(DEFECTS, defects=defects.find_defects(measured, self.sensor))
            self.metrics["defect_count"] = len(self.sensor.defects)
        self.figures["dark"] = plots.plot_darks(measured, self.sensor)

    def fit_flats(self, captures: Sequence[Capture], fits_shading: bool) -> None:
        """Fit the shot noise and the lens shading. It is an error only if the frames determine neither."""
        measured = [flat for capture in captures for flat in flats.measure_flats(capture, self.sensor)]
        steps: dict[str, Callable[[Sequence[flats.FlatMeasurement]], None]] = {SHOT_NOISE: self._fit_shot_noise}
        if fits_shading:
            steps[LENS_SHADING] = self._fit_lens_shading
        failures = []
        for name, fit in steps.items():
            try:
                fit(measured)
            except flats.UnmeasurableError as error:
                failures.append(f"cannot measure {name}: {error}")
        if len(failures) == len(steps):
            raise Error("; ".join(failures))
        for failure in failures:
            log.warning("%s", failure)

    def _fit_shot_noise(self, measured: Sequence[flats.FlatMeasurement]) -> None:
        noise = flats.fit_shot_noise(measured, self.sensor, simulation.get_noise_model(self.sensor))
        self._record_measurement(SHOT_NOISE, noise=noise)
        self.figures["flat"] = plots.plot_flats(measured, self.sensor)

    def _fit_lens_shading(self, measured: Sequence[flats.FlatMeasurement]) -> None:
        fit = shading.fit_lens_shading(measured, self.sensor)
        self._record_measurement(LENS_SHADING, lens_shading=fit.grid if fit.is_useful else None)
        self.metrics["max_shading_gain"] = float(fit.grid.max())
        self.figures["shading"] = plots.plot_lens_shading(fit)

    def fit_charts(self, captures: Mapping[str, Capture], corners: Sequence[Array | None]) -> None:
        """Add or replace a preset and its CCM for each of `captures`. `corners` has one entry for each."""
        fits = {
            name: chart.fit_chart(capture, self.sensor, chart_corners)
            for (name, capture), chart_corners in zip(captures.items(), corners, strict=True)
        }
        # The default profile's presets describe another sensor, and as-shot gains describe one frame.
        stock_presets = Sensor.load(DEFAULT_SENSOR).white_balance
        presets: dict[str, Any] = {
            name.lower() if name.lower() in fits else name: gains
            for name, gains in self.sensor.white_balance.items()
            if gains != stock_presets.get(name) and name != "as-shot"
        }
        # A lone CCM for the default name is stored only as `ccm`.
        ccms: dict[str, Any] = self.sensor.ccm_by_preset or {DEFAULT_PRESET_NAME: self.sensor.ccm}
        presets |= {name: fit.gains for name, fit in fits.items()}
        ccms = ccms | {name: fit.ccm for name, fit in fits.items()}
        ccms = {name: ccms[name] for name in presets if name in ccms}
        # The first preset is the default illuminant, so those with a measured CCM come first.
        presets = {name: presets[name] for name in (*ccms, *presets)}
        ccm_by_preset = {} if list(ccms) == [DEFAULT_PRESET_NAME] else ccms
        self._record_measurement(
            COLOUR, white_balance=presets, ccm=next(iter(ccms.values())), ccm_by_preset=ccm_by_preset
        )
        self.metrics["ciede2000_before"] = float(np.mean([fit.error_before for fit in fits.values()]))
        self.metrics["ciede2000_after"] = float(np.mean([fit.error_after for fit in fits.values()]))
        self.figures["chart"] = plots.plot_charts(fits)

    def save(self, path: Path, policy: OutputPolicy) -> list[Path]:
        """Write the profile and its plots, and return the paths of the plots."""
        notes = f"Measured by edgedenoise calibrate: {'; '.join(self.measurements)}. The rest is from {self.base_name}."
        self.sensor = self.sensor.replace(
            name=path.stem,
            notes=f"{notes}\n{self.user_notes}".strip(),
            plausibility_checks=self.saved_plausibility_checks,
        )
        plot_paths = {name: get_plot_path(path, name) for name in self.figures}
        with policy.write_atomically(path) as temporary_path:
            temporary_path.write_text(_format_profile(self.sensor), encoding="utf-8")
            for name, figure in self.figures.items():
                figure.savefig(temporary_path.with_name(plot_paths[name].name))
        return list(plot_paths.values())


def _format_profile(sensor: Sensor) -> str:
    """Return `sensor` as TOML, with each innermost list on one line, and without optional keys at their defaults."""
    defaults = serialization.to_dict(Sensor(bayer=sensor.bayer, bits=sensor.bits))
    fields = {
        key: value
        for key, value in serialization.to_dict(sensor).items()
        if key in ("version", "name", "bayer", "bits", "black_level") or value != defaults.get(key)
    }
    return _NUMBER_LIST.sub(lambda match: f"[{' '.join(match[1].split()).rstrip(',')}]", tomli_w.dumps(fields))
