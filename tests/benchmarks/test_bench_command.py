import json
import shutil
from pathlib import Path

import cv2
import onnx
import pytest

from edgedenoise.checkpoint import Checkpoint
from edgedenoise_bench import suite, workload
from edgedenoise_export.onnx_graph.macs import count_macs
from edgedenoise_runtime import backends
from support import SMALL_OPTIONS

SMALL_BENCH = "bench --size 128x96 --frames 5 --threads 1"


def test_save_and_compare(cli):
    saved = cli(SMALL_BENCH, "--model edge-lite --save base.json --markdown out.md --json").json
    assert saved == json.loads(Path("base.json").read_text())
    assert saved["version"] == 1 and saved["environment"]["libraries"]["openvino"]
    assert saved["cost"]["macs"] == round(Checkpoint.load("edge-lite").network.count_macs_per_pixel(128, 96) * 128 * 96)
    assert "| instruction set |" in Path("out.md").read_text()
    assert cli(SMALL_BENCH, "--model edge-lite --compare base.json --max-regression 100000%").code == 0
    assert cli(SMALL_BENCH, "--model edge-hq --compare base.json").fails_with("MACs rose")
    for option, value in {"size": "64x64", "threads": "7", "backend": "onnxruntime"}.items():
        assert cli(SMALL_BENCH, f"--compare base.json --{option} {value}").fails_with(f"baseline's {option}")
    assert cli(SMALL_BENCH, "--compare base.json --save base.json").fails_with("is an input")


def test_recurrent_model_has_cost_and_estimate(cli):
    result = cli(SMALL_BENCH, "edge-video-lite --target imx93 --markdown out.md --json").json
    expected = Checkpoint.load("edge-video-lite").network.count_macs_per_pixel(128, 96) * 128 * 96
    assert result["cost"]["macs"] == round(expected)
    assert result["estimates"][0]["chip"] == "imx93"
    assert "estimates, not measurements" in Path("out.md").read_text()
    raw_estimate = cli(SMALL_BENCH, "edge-video-lite --target imx93 --format raw --json").json["estimates"][0]
    assert raw_estimate["estimated_ms"] < result["estimates"][0]["estimated_ms"]


def test_tflite_is_timed_against_tflite_workload(cli):
    assert cli("export edge-lite --int8 --target tflite --size 128x96").code == 0
    cost = cli(SMALL_BENCH, "student_q.tflite --json").json["cost"]
    assert cost["macs"] == cli(SMALL_BENCH, "edge-lite --json").json["cost"]["macs"]
    assert cost["share_of_peak"] > 0


def test_bundled_and_regenerated_workloads_have_stated_mac_count():
    workload.write_workload_files(Path())
    for path in (workload.get_workload_path("onnxruntime"), Path("peak.onnx")):
        contract = backends.load_backend(path, "onnxruntime").contract
        assert count_macs(onnx.load(path), contract, (512, 512)) == workload.MAC_COUNT


def test_plot_compares_methods(cli, photos, monkeypatch):
    monkeypatch.setattr(suite, "MAX_METHOD_RUN_COUNT", 1)
    # Exporting the real SCUNet would take most of this test's time.
    small_checkpoint = Checkpoint.untrained("unet", SMALL_OPTIONS["unet"])
    monkeypatch.setattr(Checkpoint, "untrained", lambda architecture: small_checkpoint)
    Path("images").mkdir()
    shutil.copy(photos / "a-0.png", "images")
    methods = cli(SMALL_BENCH, "--backend onnxruntime --photos images --plot plot.png --json").json["contenders"]
    psnrs_db = {method["name"]: method["noisy_mean_db"] for method in methods}
    assert psnrs_db["edge"] > psnrs_db["non-local means"] > psnrs_db["demosaic"] + 5
    assert psnrs_db["LibRaw"] > psnrs_db["demosaic"] + 0.5
    assert psnrs_db["scunet-student"] > psnrs_db["non-local means"]
    assert psnrs_db["scunet-1, the thesis's width, untrained"] is None
    assert cv2.imread("plot.png").std() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--plot plot.txt", "--plot format 'txt'"), ("edge --model edge-hq", "two models"), ("--format yuv", "'yuv'")],
)
def test_invalid_arguments_report_error(cli, arguments, message):
    assert cli(SMALL_BENCH, arguments).fails_with(message)
