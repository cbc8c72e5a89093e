"""Rockchip's NPUs. Most of these tests need rknn-toolkit2."""

import json
import os
from pathlib import Path

import pytest

from edgedenoise import Error
from edgedenoise_export.export import ExportRequest, compile_for_chip
from edgedenoise_export.targets import rockchip
from edgedenoise_export.targets.chips import CHIPS
from export_support import build_int8_model, load_exportable, measure_clip_psnr, needs_rknn

PYTHON = Path(os.environ.get("EDGEDENOISE_RKNN_PYTHON", ""))
# The format of rknn-toolkit2 2.5's log, with round numbers.
LOG = """
D RKNN: [18:21] 0  InputOperator  INT8 CPU \\ (1,16,268,476)              0/0/0           0    InputOperator:cells
D RKNN: [18:21] 1  ConvRelu       INT8 NPU (1,16,268,476) (1,16,134,238) 2000/3000/3000  100  Conv:node_conv2d
D RKNN: [18:21] 2  Sub            INT8 NPU (1,16,268,476) (1,16,268,476) 0/0/0           10   Sub:node_sub
D RKNN: [18:21] 3  OutputOperator INT8 NPU (1,16,268,476) \\              0/0/0           5    OutputOperator:clean
D RKNN: [18:21] Total Internal Memory Size: 2.5KB
"""


def test_estimate_charges_untimed_layers_and_the_output_operator():
    layers, arena_bytes = rockchip.parse_log(LOG)
    assert (rockchip.estimate_cycles(layers), arena_bytes) == (3000 + (10 + 5) * 20, 2560)


@pytest.mark.parametrize(("python", "message"), [(Path("absent"), "cannot run absent"), (None, "give --rknn-python")])
def test_missing_toolkit_reports_error(python, message):
    with pytest.raises(Error, match=message):
        rockchip.compile_model(build_int8_model("edge"), CHIPS["rk3588"], python)


@needs_rknn
def test_export_writes_the_native_layout_and_verifies_in_the_simulator(cli):
    report = cli("export edge-video --int8 --size 128x96 --json --target rv1126b").json
    assert report["estimate"]["npu_share"] == 1 and "simulator" in report["verdict"]["ran"]
    contract = json.loads(Path(f"{report['file']}.json").read_text())
    assert (contract["size"], contract["output"]["layout"]) == ([128, 96], "NC1HWC2")


@needs_rknn
def test_simulator_matches_the_onnx_model_over_a_clip():
    simulator = rockchip.SimulatorBackend(build_int8_model("edge-video"), "rk3588", PYTHON)
    assert measure_clip_psnr(simulator) == pytest.approx(measure_clip_psnr("edge-video"), abs=0.15)


@needs_rknn
@pytest.mark.parametrize(
    ("name", "output_format", "chip", "size", "minimum_fps"),
    [
        ("edge-video", "rgb", "rk3588", (1920, 1080), 60),
        ("edge-video-lite", "raw", "rv1106", (1920, 1080), 30),
        ("edge", "rgb", "rk3588", (2688, 1520), 30),
    ],
)
def test_models_reach_their_estimated_frame_rate(name, output_format, chip, size, minimum_fps):
    request = ExportRequest(chip, size, rknn_python=PYTHON, output_format=output_format)
    _, estimate = compile_for_chip(load_exportable(name), request)
    assert (estimate.npu_share, estimate.tiles) == (1, 1)
    assert estimate.estimated_fps >= minimum_fps
