"""A stream's recurrent state tensors, which cover the whole frame even if it is tiled."""

from collections.abc import Mapping

import numpy as np

from ..arrays import Array
from ..contract import Contract, TensorSpec
from ..isp import lut
from ..physics import colour
from .global_motion import MotionCompensator
from .scene_change import SceneChangeDetector, sample_zones

# A factor such as 1/4 puts codes on exact rounding ties. They round away from black, as in the firmware kit.
TIE_BREAKING_FACTOR = 1 + 1e-5


def _scale_signal(codes: Array, spec: TensorSpec, input_curve: str, factor: float) -> Array:
    """Multiply the linear signal that the NHWC `codes` encode by `factor`."""

    def scale_codes(values: Array) -> Array:
        decode = colour.decode_signed_sqrt if input_curve == "signed_sqrt" else colour.decode_sqrt
        signal = decode((values.astype(np.float64) - spec.zero_point) * spec.scale)
        return spec.quantize(colour.INPUT_CURVES[input_curve](signal * factor * TIE_BREAKING_FACTOR))

    if factor == 1:
        return codes
    if spec.dtype == "float32":
        return scale_codes(codes)
    scaling_lut = scale_codes(np.arange(256, dtype=np.uint8).view(spec.dtype))
    return lut.apply_lut(codes.view(np.uint8).reshape(codes.shape[1], -1), scaling_lut).reshape(codes.shape)


class RecurrentState:
    """The tensors that `contract.states` lists. For a single-frame model there are none."""

    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._tensors: dict[str, Array] = {}
        self._average_spec = next((spec for spec in contract.states if spec.holds_input), None)
        self._input_gain = 1.0
        self._motion_compensator = MotionCompensator()
        self._change_detector: SceneChangeDetector | None = None

    def adapt_to_frame(self, cells: Array, input_gain: float, align: bool) -> None:
        """Rescale the running average to the `input_gain` of the frame `cells`, so that a change leaves no ghost.

        With `align`, it also follows the exposure and the global motion that the frame shows, and a cut clears it.
        """
        factor, self._input_gain = input_gain / self._input_gain, input_gain
        spec, input_curve = self._average_spec, self._contract.input_curve
        if spec is None or not self._tensors:
            return
        average = self._tensors[spec.name]
        if not align or spec.tensor != self._contract.input:
            self._change_detector = None
            self._tensors[spec.name] = _scale_signal(average, spec.tensor, input_curve, factor)
            return
        code_range = spec.tensor.quantize(colour.INPUT_CURVES[input_curve](np.array([0.0, 1.0])))
        frame_zones, average_zones = sample_zones(cells, code_range), sample_zones(average, code_range)
        detector = self._change_detector = self._change_detector or SceneChangeDetector(average_zones)
        factor = detector.follow_exposure(frame_zones, average_zones, factor)
        scaled = _scale_signal(average, spec.tensor, input_curve, factor)
        aligned = self._tensors[spec.name] = self._motion_compensator.align_average(scaled, cells)
        if detector.is_cut(frame_zones, average_zones if aligned is average else sample_zones(aligned, code_range)):
            self.clear()
        else:
            detector.add_frame(frame_zones)

    def get_inputs(self, cells: Array) -> dict[str, Array]:
        """Return the state inputs for the frame `cells`. At the start of a stream, their values are 0."""
        height, width = (size * self._contract.input.cell for size in cells.shape[1:3])
        return self._tensors or {
            spec.name: np.full(spec.get_shape(width, height), spec.tensor.zero_point, spec.tensor.dtype)
            for spec in self._contract.states
        }

    def store_outputs(self, outputs: Mapping[str, Array]) -> None:
        self._tensors = {spec.name: outputs[spec.output_name] for spec in self._contract.states}

    def clear(self) -> None:
        self._tensors, self._change_detector = {}, None
