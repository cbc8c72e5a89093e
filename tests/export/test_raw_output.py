"""Raw-to-raw models."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from edgedenoise import Runtime
from edgedenoise.checkpoint import Checkpoint
from edgedenoise_export.raw_output import convert_to_raw_output
from export_support import CLIP
from support import SMALL_OPTIONS, compute_max_abs_error


@pytest.mark.parametrize("architecture", ["edge", "edge-video", "unet", "scunet"])
@torch.no_grad()
def test_raw_output_is_the_bggr_mosaic_of_the_rgb_output(architecture):
    torch.manual_seed(0)
    rgb_model = Checkpoint.untrained(architecture, SMALL_OPTIONS.get(architecture)).to_exportable(int8=False)
    raw_model = convert_to_raw_output(rgb_model)
    cells = torch.rand(rgb_model.contract.get_input_shape(128, 128)).permute(0, 3, 1, 2)
    cell = rgb_model.contract.output.cell
    planes = rgb_model.network(cells).image[0].unflatten(0, (cell * cell, 3)).transpose(0, 1)
    red, green, blue = functional.pixel_shuffle(planes, cell)[:, 0]
    expected = green.clone()
    expected[::2, ::2], expected[1::2, 1::2] = blue[::2, ::2], red[1::2, 1::2]
    actual = functional.pixel_shuffle(raw_model.network(cells).image, raw_model.contract.output.cell)[0, 0]
    torch.testing.assert_close(actual, expected)


def test_raw_model_file_gives_the_rgb_models_raw_output_and_verifies(cli):
    assert cli("export edge-video --int8 --format raw --json").json["output_format"] == "raw"
    actual, expected = (
        np.array(list(Runtime(model, "os04a10").stream(CLIP[:3], output="raw")))
        for model in ("student_q.onnx", "edge-video")
    )
    assert compute_max_abs_error(actual, expected) == 0
    assert cli("verify student_q.onnx").code == 0
