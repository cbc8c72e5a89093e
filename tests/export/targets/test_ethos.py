"""Arm Ethos-U, through the real Vela compiler."""

import dataclasses
from pathlib import Path

import ethosu
import pytest
import torch

from edgedenoise import Error, Runtime
from edgedenoise.checkpoint import Checkpoint
from edgedenoise_export.export import ExportRequest, compile_for_chip
from edgedenoise_export.quantization.fake_quantization import calibrate_ranges
from edgedenoise_export.targets import ethos, flatbuffer
from edgedenoise_export.targets.chips import CHIPS
from export_support import build_int8_model, load_exportable
from support import SMALL_OPTIONS


@pytest.mark.parametrize(
    ("name", "output_format", "chip", "minimum_fps"),
    [("edge-video", "rgb", "ethos-u85-2048", 60), ("edge-video-lite", "raw", "imx93", 30)],
)
def test_video_models_reach_their_estimated_frame_rate(name, output_format, chip, minimum_fps):
    compiled, estimate = compile_for_chip(load_exportable(name), ExportRequest(chip, output_format=output_format))
    assert flatbuffer.read_operator_names(compiled.file) == ["ethos-u"]
    assert (estimate.npu_share, estimate.tiles) == (1, 1)
    assert estimate.estimated_fps >= minimum_fps


def test_vela_schedules_within_the_sram_budget():
    model, chip = build_int8_model("edge-video"), CHIPS["ethos-u55-256"]
    unconstrained = ethos.compile_model(model, chip, ethos.VelaSettings(), 1 << 30)
    budget = unconstrained.arena_bytes * 3 // 4
    constrained = ethos.compile_model(model, chip, ethos.VelaSettings(), budget)
    assert constrained.arena_bytes <= budget and not constrained.cpu_operators


def test_cpu_operators_are_named():
    exportable = Checkpoint.untrained("unet", SMALL_OPTIONS["unet"]).to_exportable(int8=False)
    exportable = dataclasses.replace(
        exportable, ranges=calibrate_ranges(exportable.network, [torch.rand(1, 4, 16, 16)])
    )
    with pytest.raises(Error, match=r"on the CPU: .*LEAKY_RELU"):
        compile_for_chip(exportable, ExportRequest("imx93", (32, 32)))


def test_export_takes_a_configuration_and_reports_what_it_ran(cli):
    stock_config = Path(next(iter(ethosu.__path__)), "config_files/Arm/vela.ini").read_text()
    Path("board.ini").write_text(
        stock_config + "\n[System_Config.Slow]\ninherit=System_Config.Ethos_U65_High_End\ncore_clock=250e6\n"
    )
    options = "--size 64x64 --vela-config board.ini --vela-system Slow --json"
    report = cli("export edge-video-lite --int8 --target imx93", options).json
    assert report["estimate"]["assumes"].startswith("250 MHz")
    assert "only its uncompiled model" in report["verdict"]["ran"]
    with pytest.raises(Error, match="give its delegate"):
        Runtime(report["file"])
