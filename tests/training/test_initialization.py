import logging
from pathlib import Path

import numpy as np
import pytest
import torch

from edgedenoise import Error, models
from edgedenoise.training.initialization import copy_matching_tensors, initialize_model
from edgedenoise.training.recipe import LossWeights, Recipe, Stage


def get_published_scunet_shapes():
    """The keys and shapes of scunet_color_real_psnr.pth."""
    shapes = {"m_head.0.weight": (64, 3, 3, 3), "m_tail.0.weight": (3, 64, 3, 3)}
    levels = {"m_down1": 64, "m_down2": 128, "m_down3": 256, "m_body": 512, "m_up3": 256, "m_up2": 128, "m_up1": 64}
    for level, width in levels.items():
        half, is_decoder = width // 2, "up" in level
        if level != "m_body":
            shapes[f"{level}.{0 if is_decoder else 4}.weight"] = (2 * width, width, 2, 2)
        layers = {"conv1_1": (width, width, 1, 1), "conv1_2": (width, width, 1, 1)}
        inner = {"ln1": (half,), "ln2": (half,), "msa.embedding_layer": (3 * half, half), "msa.linear": (half, half)}
        inner |= {"mlp.0": (4 * half, half), "mlp.2": (half, 4 * half)}
        layers |= {f"trans_block.{name}": shape for name, shape in inner.items()}
        for block in (f"{level}.{index + is_decoder}" for index in range(4)):
            for name, shape in layers.items():
                shapes |= {f"{block}.{name}.weight": shape, f"{block}.{name}.bias": shape[:1]}
            shapes |= {f"{block}.conv_block.{index}.weight": (half, half, 3, 3) for index in (0, 2)}
            shapes[f"{block}.trans_block.msa.relative_position_params"] = (half // 32, 15, 15)
    assert sum(np.prod(shape) for shape in shapes.values()) == 17_946_072
    return shapes


def get_published_restormer_shapes():
    """The keys and shapes of real_denoising.pth."""
    shapes = {"patch_embed.proj.weight": (48, 3, 3, 3), "output.weight": (3, 96, 3, 3)}
    shapes |= {"reduce_chan_level3.weight": (192, 384, 1, 1), "reduce_chan_level2.weight": (96, 192, 1, 1)}
    for index, width in ((1, 48), (2, 96), (3, 192)):
        shapes[f"down{index}_{index + 1}.body.0.weight"] = (width // 2, width, 3, 3)
        shapes[f"up{index + 1}_{index}.body.0.weight"] = (4 * width, 2 * width, 3, 3)
    levels = {"encoder_level1": (48, 4, 1), "encoder_level2": (96, 6, 2), "encoder_level3": (192, 6, 4)}
    levels |= {"latent": (384, 8, 8), "decoder_level3": (192, 6, 4), "decoder_level2": (96, 6, 2)}
    levels |= {"decoder_level1": (96, 4, 1), "refinement": (96, 4, 1)}
    for level, (width, blocks, heads) in levels.items():
        hidden = int(width * 2.66)
        layers = {"norm1.body": (width,), "norm2.body": (width,), "attn.qkv": (3 * width, width, 1, 1)}
        layers |= {"attn.qkv_dwconv": (3 * width, 1, 3, 3), "attn.project_out": (width, width, 1, 1)}
        layers |= {"ffn.project_in": (2 * hidden, width, 1, 1), "ffn.dwconv": (2 * hidden, 1, 3, 3)}
        layers["ffn.project_out"] = (width, hidden, 1, 1)
        for block in range(blocks):
            shapes |= {f"{level}.{block}.{name}.weight": shape for name, shape in layers.items()}
            shapes[f"{level}.{block}.attn.temperature"] = (heads, 1, 1)
    assert sum(np.prod(shape) for shape in shapes.values()) == 26_111_668
    return shapes


@pytest.mark.parametrize(
    ("architecture", "shapes", "head"),
    [
        ("scunet", get_published_scunet_shapes, "m_head.0.weight"),
        ("restormer", get_published_restormer_shapes, "patch_embed.proj.weight"),
    ],
)
def test_published_weights_load_wherever_shapes_match(architecture, shapes, head, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("edgedenoise"), "propagate", True)
    tensors = {name: torch.tensor(7.0).expand(shape) for name, shape in shapes().items()}
    torch.save({"params": tensors} if architecture == "restormer" else tensors, "published.pth")
    recipe = Recipe(
        architecture=architecture, init="published.pth", steps=1, stages=(Stage(16, 1),), loss=LossWeights(l1=1)
    )
    skipped_keys = {name for name, value in initialize_model(recipe)[0].state_dict().items() if (value != 7).any()}
    assert {name for name in skipped_keys if "temperature" not in name} == {head, "upsample.weight"}
    assert all(name in caplog.text for name in skipped_keys)


def test_a_student_starts_from_a_deeper_teacher():
    teacher, student = (models.build_network("scunet", {"width": 4, "blocks": blocks}) for blocks in (2, 1))
    skipped_keys = copy_matching_tensors(student, teacher.state_dict())
    assert set(skipped_keys.values()) == {"not in this architecture"}
    assert student.m_down2[-1].weight.equal(teacher.m_down2[-1].weight)


def test_pickled_objects_are_rejected():
    torch.save({"weight": Path("not a tensor")}, "object.pth")
    with pytest.raises(Error, match="more than plain tensors"):
        initialize_model(
            Recipe(architecture="unet", init="object.pth", steps=1, stages=(Stage(16, 1),), loss=LossWeights(l1=1))
        )
