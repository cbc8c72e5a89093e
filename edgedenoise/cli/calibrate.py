from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from edgedenoise_runtime.errors import Error

from . import console, options

if TYPE_CHECKING:
    from edgedenoise_runtime.arrays import Array
    from edgedenoise_runtime.sensor import Sensor

_CAPTURE_METAVAR = "GAIN=PATH"


def _parse_corners(texts: list[str], chart_count: int) -> "list[Array | None]":
    """Return the (4, 2) corners of each chart, or None for each if `texts` is empty."""
    import numpy as np

    if len(texts) not in (0, chart_count) and (len(texts) > 1 or not chart_count):
        raise Error(f"give --corners once for all charts or once for each, not {len(texts)} times for {chart_count}")
    corners = [np.reshape(options.parse_numbers("--corners", text, (8,)), (4, 2)) for text in texts]
    return [corners[index % len(corners)] if corners else None for index in range(chart_count)]


def _load_previous_profile(path: Path) -> "Sensor | None":
    from edgedenoise_runtime.sensor import Sensor

    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        return Sensor.load(path.absolute())
    except Error as error:
        raise Error(f"cannot update {path}: {error}; add --overwrite to replace it") from error


@options.add_layout_options
def calibrate(
    context: Context,
    output: Annotated[
        Path | None, Option("-o", "--output", help="The profile to write or update. [default: sensor.toml]")
    ] = None,
    dark: Annotated[
        list[str] | None,
        Option(metavar=_CAPTURE_METAVAR, help="Lens-cap frames; GAIN is ANALOG or ANALOGxDIGITAL. Repeatable."),
    ] = None,
    flat: Annotated[
        list[str] | None, Option(metavar=_CAPTURE_METAVAR, help="Frames of an evenly lit surface. Repeatable.")
    ] = None,
    chart: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]PATH", help="A Macbeth chart under the illuminant NAME, most common first. Repeatable."),
    ] = None,
    corners: Annotated[
        list[str] | None,
        Option(metavar="X,Y,...", help="Centres of dark skin, bluish green, black and white; once, or once per chart."),
    ] = None,
    max_analog_gain: Annotated[float | None, Option(help="[default: the largest of several dark gains]")] = None,
    no_defect_map: Annotated[bool, Option("--no-defect-map", help="Do not find defects in the dark frames.")] = False,
    no_lens_shading: Annotated[
        bool, Option("--no-lens-shading", help="Do not fit lens shading to the flat frames.")
    ] = False,
    sensor: Annotated[
        str | None, Option(help="The profile that supplies what is not measured. [default: the bundled profile]")
    ] = None,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite", help="Discard an existing profile's measurements, and replace files that you did not name."
        ),
    ] = False,
    json: options.Json = False,
) -> None:
    """Measure a sensor and write its profile.

    Dark frames give the black level, read noise and defect map; flat frames give the shot noise and lens shading; each
    chart gives a white balance preset and its CCM.
    """
    options.require_extra("calibrate")
    from edgedenoise.calibration.captures import Capture, parse_charts
    from edgedenoise.calibration.profile import Calibration, get_plot_path
    from edgedenoise_runtime import serialization
    from edgedenoise_runtime.outputs import OutputPolicy

    darks, flats = ([Capture.parse(text) for text in texts or []] for texts in (dark, flat))
    charts = parse_charts(chart or [])
    chart_corners = _parse_corners(corners or [], len(charts))
    input_paths = [path for capture in (*darks, *flats, *charts.values()) for path in capture.list_files()]
    if not input_paths:
        raise Error("there is nothing to measure; give --dark, --flat or --chart")

    policy = OutputPolicy([*input_paths, Path(sensor) if sensor else None], overwrite)
    output = policy.reserve(output or Path("sensor.toml"), explicit=output is not None)
    has_plot = {"dark": darks, "flat": flats, "shading": flats and not no_lens_shading, "chart": charts}
    for name in filter(has_plot.get, has_plot):
        policy.reserve(get_plot_path(output, name), explicit=False)

    overrides = options.get_sensor_overrides(context.params)
    # --no-plausibility-checks applies to these captures, and is not stored in the profile.
    skips_checks = overrides.pop("plausibility_checks", None) is False
    previous = None if overwrite else _load_previous_profile(output)
    calibration = Calibration.create(sensor, overrides, input_paths[0], previous, skips_checks)
    calibration.set_max_analog_gain(max_analog_gain, darks)
    if darks:
        calibration.fit_darks(darks, finds_defects=not no_defect_map)
    if flats:
        calibration.fit_flats(flats, fits_shading=not no_lens_shading)
    if charts:
        calibration.fit_charts(charts, chart_corners)
    plot_paths = [str(path) for path in calibration.save(output, policy)]

    profile = serialization.to_dict(calibration.sensor)
    if json:
        print(console.to_json({"file": str(output), "plots": plot_paths, "profile": profile, **calibration.metrics}))
        return
    console.print_lines(
        f"black_level = {profile['black_level']}",
        *(f"{name} = {value:.6g}" for name, value in (profile["noise"] | calibration.metrics).items()),
        profile["notes"].splitlines()[0],
        f"wrote {output}, and {', '.join(plot_paths)}",
    )
