"""Help text, and the text that commands print about unusual names and failures."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgedenoise.cli import console, options
from edgedenoise_bench.report import Table
from edgedenoise_runtime import bundled
from support import create_test_image, simulate_raw_frame

FRAME = simulate_raw_frame(create_test_image(), bits=12, black=256)


@pytest.mark.parametrize("group", ["", "dataset"])
def test_help_summaries_are_not_truncated(cli, monkeypatch, group):
    monkeypatch.setenv("COLUMNS", "80")
    assert "..." not in cli(group, "--help").out.split("Commands:")[1]


@pytest.mark.parametrize("command", ["process", "calibrate", "dataset build"])
def test_commands_that_read_dumps_have_all_layout_options(cli, command):
    help_text = cli(command, "--help").out
    for option in ("--packing", "--offset", "--frame-stride", "--metadata-rows", "--no-plausibility-checks"):
        assert option in help_text


@pytest.mark.parametrize("command", ["process --bits 12 -o out", "inspect", "dataset build -o set", "verify", "models"])
def test_control_characters_do_not_reach_the_terminal(cli, command):
    path = Path("a\x1b[2J\x07\x9b.npy")
    np.save(path, FRAME)
    for argument in (path, path.with_suffix(".missing")):
        result = cli(command, argument)
        assert not set("\x1b\x07\x9b") & set(result.out + result.err)


def test_tables_escape_control_characters(capsys):
    console.print_tables(Table("a\x1b", ["b\x1b"], [["c\x1b"]]))
    assert capsys.readouterr().out.count("\\x1b") == 3


def test_names_that_are_not_utf8(cli):
    stem = os.fsdecode(b"caf\xe9")
    np.save(f"{stem}.npy", FRAME)
    assert cli(f"process {stem}.npy -o {stem}.png --bits 12").code == 0
    assert cli(f"process {stem}.npy -o a.png --bits 12 --model {stem}").fails_with("caf\\udce9")
    Path(f"{stem}.onnx").write_bytes(bundled.resolve_model_path("edge").read_bytes())
    result = cli(f"process {stem}.npy -o a.png --bits 12 --model {stem}.onnx")
    assert result.code == 0 or result.fails_with("UTF-8")


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(1 << 60, np.uint8),
        lambda: cv2.resize(np.zeros((1, 1, 4)), (1 << 28, 1 << 28)),
        lambda: pytest.importorskip("torch").empty(1 << 58),
    ],
)
def test_allocation_failure_is_one_error_line(cli, monkeypatch, allocate):
    monkeypatch.setattr(options, "get_sensor_overrides", lambda _: allocate())
    assert cli("process a.raw -o a.png").fails_with("out of memory")


def test_deeply_nested_value_is_one_error_line(cli, photos):
    assert cli("train edge --data", photos, "--set", "seed=" + "[" * 5000).code == 1
