"""Running a model on a frame as its contract specifies: input LUTs, cells, tiles and recurrent state."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..backends import Backend
from ..contract import INPUT_NAME, OUTPUT_NAME
from ..errors import Error, get_last_line
from ..isp import input_lut, lut
from ..isp.linear_image import LinearImage, get_decoded_white
from ..isp.padding import extract_padded_region
from ..isp.parameters import IspParameters
from ..physics import bayer
from . import cell_layout, tiling
from .state import RecurrentState


class _TiledFrame(NamedTuple):
    """A padded frame as input codes. `top` rows and `left` columns of padding make its CFA BGGR."""

    cells: Array
    rows: list[tiling.Span]
    columns: list[tiling.Span]
    height: int
    width: int
    top: int
    left: int


class Denoiser:
    """Feeds `backend`. It holds no state between frames, so streams and threads may share it."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.contract = backend, backend.contract
        self._output_lut = None if self.contract.output.dtype == "float32" else lut.build_output_lut(self.contract)
        self._white = get_decoded_white(self._output_lut)

    def denoise_raw(self, mosaic: Array, parameters: IspParameters, state: RecurrentState, align: bool) -> LinearImage:
        """Denoise `mosaic` and update `state`. The result includes `parameters.input_gains`."""
        luts = input_lut.build_input_luts(parameters, mosaic.dtype, self.contract)
        tiled_frame = self._prepare_frame(mosaic, bayer.get_blue_offset(parameters.sensor.bayer), luts)
        state.adapt_to_frame(tiled_frame.cells, parameters.input_gains[1], align)
        return self._denoise_frame(tiled_frame, state)

    def denoise_srgb(self, srgb: Array, state: RecurrentState) -> LinearImage:
        """Denoise the (height, width, 3) uint8 or uint16 image `srgb`, and update `state`."""
        luts = [input_lut.build_srgb_input_lut(srgb.dtype, self.contract.input)]
        return self._denoise_frame(self._prepare_frame(srgb, (0, 0), luts), state)

    def _prepare_frame(self, frame: Array, padding: tuple[int, int], luts: Sequence[Array]) -> _TiledFrame:
        (height, width), (top, left) = frame.shape[:2], padding
        rows, columns = tiling.plan_tiles(self.contract, width + left, height + top)
        codes = extract_padded_region(frame, -top, -left, rows[-1].stop, columns[-1].stop, luts)
        cells = cell_layout.convert_to_cells(codes, self.contract.input.cell)
        return _TiledFrame(cells, rows, columns, height, width, top, left)

    def _denoise_frame(self, frame: _TiledFrame, state: RecurrentState) -> LinearImage:
        cells, rows, columns, height, width, top, left = frame
        inputs, contract = {INPUT_NAME: cells} | state.get_inputs(cells), self.contract
        outputs = self._infer_tiles(inputs, rows, columns) if len(rows) * len(columns) > 1 else self._infer(inputs)
        state.store_outputs(outputs)
        output_cells = outputs[OUTPUT_NAME][0]
        if self._output_lut is not None:
            output_cells = output_cells.view(np.uint8)
        return LinearImage(output_cells, height, width, contract.output.cell, self._output_lut, top, left, self._white)

    def _infer_tiles(
        self, inputs: Mapping[str, Array], rows: list[tiling.Span], columns: list[tiling.Span]
    ) -> dict[str, Array]:
        """States are stitched like the image, so the border effects of a tile never enter the next frame."""
        contract, outputs = self.contract, {}
        input_cells = {INPUT_NAME: contract.input.cell} | {spec.name: spec.tensor.cell for spec in contract.states}
        output_cells = {OUTPUT_NAME: contract.output.cell} | {
            spec.output_name: spec.tensor.cell for spec in contract.states
        }
        for row, column in tiling.iterate_tiles(rows, columns):
            tiles = self._infer(
                {name: tiling.read_tile(inputs[name], row, column, cell) for name, cell in input_cells.items()}
            )
            for name, cell in output_cells.items():
                tile = tiles[name]
                if name not in outputs:
                    shape = 1, rows[-1].stop // cell, columns[-1].stop // cell, tile.shape[3]
                    outputs[name] = np.empty(shape, tile.dtype)
                tiling.write_tile(outputs[name], tile, row, column, cell, contract.blend and name == OUTPUT_NAME)
        return outputs

    def _infer(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run the backend once, and validate its outputs. A float image is decoded to linear uint16."""
        contract = self.contract
        try:
            outputs = dict(self.backend.run(inputs))
        except MemoryError:
            raise
        except Exception as error:  # Each library has exception types of its own.
            raise Error(f"{self.backend.name} failed to run the model: {get_last_line(error)}") from error
        height, width = (size * contract.input.cell for size in inputs[INPUT_NAME].shape[1:3])
        expected = {OUTPUT_NAME: (contract.output.dtype, contract.get_output_shape(width, height))} | {
            spec.output_name: (spec.tensor.dtype, spec.get_shape(width, height)) for spec in contract.states
        }
        for name, (dtype, shape) in expected.items():
            tensor = outputs.get(name)
            if tensor is None or tensor.shape != shape or tensor.dtype != dtype:
                actual = "missing" if tensor is None else f"{tensor.dtype} {tensor.shape}"
                raise Error(f"the model's output {name!r} is {actual}, but its contract specifies {dtype} {shape}")
        if self._output_lut is None:
            if not np.isfinite(outputs[OUTPUT_NAME]).all():
                raise Error("the model's output contains NaN or infinity; its weights are damaged")
            outputs[OUTPUT_NAME] = lut.decode_output(contract, outputs[OUTPUT_NAME])
        return outputs
