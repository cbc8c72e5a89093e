"""The CCM that gives the least colour error on a Macbeth chart (thesis §3.2.2)."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import optimize

from edgedenoise_bench import macbeth
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.diagnostics.plausibility import check_plausibility
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.isp import lens_shading
from edgedenoise_runtime.isp.demosaic import demosaic_frame
from edgedenoise_runtime.isp.parameters import IspParameters
from edgedenoise_runtime.isp.preview import render_preview
from edgedenoise_runtime.isp.white_balance import interpolate_ccm
from edgedenoise_runtime.physics import colour
from edgedenoise_runtime.sensor import Sensor

from .captures import Capture

# Dark skin, bluish green, black and white, as (column, row).
CORNER_PATCHES = np.array([[0, 0], [5, 0], [5, 3], [0, 3]], np.float32)
PATCH_POSITIONS = np.array([[[column, row] for row in range(4) for column in range(6)]], np.float32)
GRAY_PATCHES = slice(19, 23)
MIN_PATCH_COUNT = 16
IS_OFF_DIAGONAL = ~np.eye(3, dtype=bool)
GRADIENT_STEP = 1e-7
# Beyond this mean CIEDE2000, the measured regions cannot be the chart's patches.
MAX_COLOUR_ERROR = 12.0


@dataclass(frozen=True)
class ChartFit:
    """The errors are the mean CIEDE2000 of the unclipped patches, with the profile's earlier CCM and the fitted one."""

    gains: Array
    ccm: Array
    error_before: float
    error_after: float
    patch_centres: Array
    preview: Array
    corrected_patches: Array


def _locate_patches(preview: Array, corners: Array | None) -> Array:
    """Return the (24, 2) centres of the patches as (x, y), from those of the four `corners` or by detection."""
    if corners is not None:
        transform = cv2.getPerspectiveTransform(CORNER_PATCHES, corners.astype(np.float32))
        return np.asarray(cv2.perspectiveTransform(PATCH_POSITIONS, transform)[0])
    detector_class = getattr(getattr(cv2, "mcc", None), "CCheckerDetector", None)
    detector = detector_class.create() if detector_class else None
    if detector is None or not detector.process(cv2.cvtColor(preview, cv2.COLOR_RGB2BGR)):
        raise Error("found no Macbeth chart in the frame; check --bayer, or give --corners")
    return np.asarray(np.reshape(detector.getBestColorChecker().getColorCharts(), (-1, 4, 2)).mean(axis=1))


def _measure_patches(mosaic: Array, sensor: Sensor, centres: Array) -> tuple[Array, Array]:
    """Return the (24, 3) camera RGB of the patches, corrected for lens shading, and which of them are unclipped."""
    height, width = mosaic.shape
    radius = max(1.0, np.linalg.norm(centres[1] - centres[0]) // 5)
    if not ((centres >= radius) & (centres + radius < (width, height))).all():
        raise Error("the chart's patches are not all inside the frame; check --corners")
    image, radius = demosaic_frame(mosaic, IspParameters(sensor)), int(radius)
    regions = (
        image.decode_rows(y - radius, y + radius)[:, x - radius : x + radius] for x, y in centres.astype(int).tolist()
    )
    patches = np.array([region.mean((0, 1)) for region in regions]) / image.white
    is_unclipped = (patches.max(axis=1) < colour.SATURATED) & (patches.min(axis=1) > 0)
    if sensor.lens_shading:
        patches *= lens_shading.interpolate_gains(sensor.lens_shading, centres[:, 1], centres[:, 0], height, width)
    return patches, is_unclipped


def _build_ccm(off_diagonal: Array) -> Array:
    """Return the (..., 3, 3) matrices with the (..., 6) `off_diagonal` entries. Rows sum to 1, which preserves gray."""
    matrix = np.zeros((*off_diagonal.shape[:-1], 3, 3))
    matrix[..., IS_OFF_DIAGONAL] = off_diagonal
    return np.asarray(matrix + np.eye(3) * (1 - matrix.sum(axis=-1, keepdims=True)))


def _correct_patches(balanced: Array, parameters: Array) -> Array:
    """Apply `parameters` (..., 7), the CCM's off-diagonal entries and a log exposure, to `balanced` (count, 3)."""
    return np.asarray(balanced @ _build_ccm(parameters[..., :6]).swapaxes(-1, -2) * np.exp(parameters[..., 6:, None]))


def _minimize_colour_error(balanced: Array, reference: Array, initial_ccm: Array) -> tuple[Array, float, float]:
    """Return the best parameters for `_correct_patches`, and the mean errors with `initial_ccm` and with them."""

    def compute_errors(parameters: Array) -> Array:
        return np.asarray(macbeth.compute_ciede2000(_correct_patches(balanced, parameters), reference).mean(axis=-1))

    def compute_error_and_gradient(parameters: Array) -> tuple[float, Array]:
        # One batched call, because colour-science's overhead for a call is most of the time.
        errors = compute_errors(parameters + GRADIENT_STEP * np.eye(8, 7, -1))
        return errors[0], (errors[1:] - errors[0]) / GRADIENT_STEP

    candidates = np.array([[*initial_ccm[IS_OFF_DIAGONAL], exposure] for exposure in np.linspace(-1, 1, 201)])
    initial_errors = compute_errors(candidates)
    result = optimize.minimize(compute_error_and_gradient, candidates[initial_errors.argmin()], jac=True, method="BFGS")
    return result.x, float(initial_errors.min()), float(result.fun)


def _fit_frame(mosaic: Array, sensor: Sensor, corners: Array | None) -> ChartFit:
    check_plausibility(mosaic, sensor, is_depth_stated=True)
    preview = render_preview(mosaic, sensor)
    centres = _locate_patches(preview, corners)
    patches, is_usable = _measure_patches(mosaic, sensor, centres)
    if is_usable.sum() < MIN_PATCH_COUNT or not is_usable[GRAY_PATCHES].any():
        raise Error(f"only {is_usable.sum()} patches of the chart are neither saturated nor black; change the exposure")
    reference = macbeth.get_linear_srgb()
    gray, reference_gray = (rgb[GRAY_PATCHES][is_usable[GRAY_PATCHES]].sum(axis=0) for rgb in (patches, reference))
    gains, balanced = gray.max() / gray, patches * reference_gray.mean() / gray
    initial_ccm = np.array(interpolate_ccm(sensor, tuple(gains)))
    parameters, error_before, error_after = _minimize_colour_error(
        balanced[is_usable], reference[is_usable], initial_ccm
    )
    if error_after > MAX_COLOUR_ERROR:
        raise Error(
            f"no matrix fits the chart: the least mean CIEDE2000 is {error_after:.0f}; "
            "check --bayer, the black level and the order of --corners"
        )
    ccm, corrected = _build_ccm(parameters[:6].round(4)).round(4), _correct_patches(balanced, parameters)
    return ChartFit(gains.round(4), ccm, error_before, error_after, centres, preview, corrected)


def fit_chart(capture: Capture, sensor: Sensor, corners: Array | None) -> ChartFit:
    """Fit the first frame of `capture`. `corners` is (4, 2): the (x, y) centres of CORNER_PATCHES, or None."""
    if sensor.monochrome:
        raise Error("a monochrome sensor has no CCM or white balance; omit --chart")
    mosaic = next(capture.read_frames(sensor))[1]
    try:
        return _fit_frame(mosaic, sensor, corners)
    except Error as error:
        raise Error(f"{capture.path}: {error}") from error
