import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch

from edgedenoise import Error, Runtime, models
from edgedenoise.checkpoint import Checkpoint
from edgedenoise.data.sources.scenes import SceneDataset
from edgedenoise.data.synthesis.batches import concatenate_batches, create_validation_batch
from edgedenoise.models import scunet, thunder
from edgedenoise.training.optimizers.muon import Muon
from edgedenoise.training.pipeline import Pipeline, render_target
from edgedenoise_export.onnx_graph import builder, macs
from edgedenoise_export.verification import input_frames
from edgedenoise_export.verification.reference import TorchBackend
from edgedenoise_runtime.physics import colour
from export_support import create_pruned_checkpoint
from support import GAINS, SMALL_OPTIONS, compute_psnr, create_test_image, simulate_raw_frame

every_architecture = pytest.mark.parametrize("architecture", SMALL_OPTIONS)


def test_parameter_counts_match_the_papers(cli):
    counts = {entry["name"]: entry["parameters"] for entry in cli("models --json").json}
    assert [counts[name] for name in ("scunet", "scunet-2", "scunet-1")] == [17_963_032, 9_679_852, 5_538_262]
    assert counts["restormer"] == pytest.approx(26.154e6, rel=0.01)
    assert counts["thunder"] == pytest.approx(2.68e6, rel=0.01)
    assert counts["unet"] == pytest.approx(0.766e6, rel=0.05)


def overfit_one_batch(architecture, photos):
    """Return a checkpoint trained on one batch of smooth scenes, and the batch's PSNR before and after."""
    torch.manual_seed(0)
    crop_size, scene_count = (128, 1) if architecture == "scunet" else (32, 4)
    checkpoint, scenes = create_pruned_checkpoint(architecture), SceneDataset.open(photos)
    network, sensor = checkpoint.network, checkpoint.description.sensor
    batch = concatenate_batches(
        [
            create_validation_batch(scenes, index, sensor, network.geometry.domain, crop_size, ("dim", 40))
            for index in range(scene_count)
        ]
    )
    kernels = [weight for weight in network.parameters() if weight.ndim > 1]
    pipeline, optimizer, scores = Pipeline(network), Muon(kernels, 1, 0, torch.float32), []
    for step in range(70):
        pixels = pipeline.to_pixels(pipeline.infer(batch).image, batch)
        srgb = pipeline.postprocess(pixels.detach(), batch)
        scores.append(compute_psnr(srgb.numpy() * 255, render_target(batch).numpy() * 255))
        network.zero_grad()
        (pixels - pipeline.compute_network_target(batch)).abs().mean().backward()
        optimizer.param_groups[0]["lr"] = (0.002 if architecture == "thunder" else 0.015) * (1 - step / 70)
        optimizer.step()
    return checkpoint, scores[0], scores[-1]


@every_architecture
def test_trains_exports_and_runs(architecture, photos):
    checkpoint, initial_psnr, final_psnr = overfit_one_batch(architecture, photos)
    assert final_psnr > max(initial_psnr + 4, 25)

    model, raw = checkpoint.to_exportable(int8=False), simulate_raw_frame(create_test_image(75, 141), exposure=0.25)
    expected = Runtime(TorchBackend(model), "os04a10").process(raw, GAINS, output="srgb16") / 257
    onnx_model = builder.build_onnx_model(model)
    Path("float.onnx").write_bytes(onnx_model.model.SerializeToString())
    for backend in ("onnxruntime", "openvino"):
        assert (
            compute_psnr(Runtime("float.onnx", "os04a10", backend).process(raw, GAINS, output="srgb16") / 257, expected)
            > 60
        )
    assert macs.count_macs(onnx_model.model, onnx_model.contract, (128, 128)) == pytest.approx(
        checkpoint.network.count_macs_per_pixel(128, 128) * 128**2, rel=1e-3
    )

    # A size that is no multiple of the stride must be as good at its padded edges as a larger frame is there.
    flat = simulate_raw_frame(np.full((256, 256, 3), 90), electrons=1e6)
    runtime = Runtime("float.onnx", "os04a10", "onnxruntime")
    padded, full_frame = runtime.process(flat[:70, :70], GAINS), runtime.process(flat, GAINS)[:70, :70]
    assert np.abs(padded[-2:, -2:] - 90.0).mean() < 2 * np.abs(full_frame[8:, 8:] - 90.0).mean() + 2

    # A fixed size halves the time of tracing.
    ranges = input_frames.calibrate_on_sequences(model, [])
    quantized = builder.build_onnx_model(dataclasses.replace(model, ranges=ranges), (141, 75))
    Path("int8.onnx").write_bytes(quantized.model.SerializeToString())
    for backend in ("onnxruntime", "openvino"):
        assert compute_psnr(Runtime("int8.onnx", "os04a10", backend).process(raw, GAINS), expected) > 30


def test_thunder_denoises_srgb_and_blends_tiles():
    backend, scene = TorchBackend(Checkpoint.load("thunder").to_exportable(int8=False)), create_test_image(150, 300)
    noisy = (scene + np.random.default_rng(0).normal(0, 20, scene.shape)).clip(0, 255).astype(np.uint8)
    full_frame = Runtime(backend).process(noisy)
    assert compute_psnr(full_frame, scene) > compute_psnr(noisy, scene) + 3
    backend.contract = dataclasses.replace(backend.contract, size=(128, 128))
    assert compute_psnr(Runtime(backend).process(noisy), full_frame) > 35
    assert compute_psnr(Runtime(backend).process(noisy, strength=0), noisy) > 55


def test_thunder_projection_is_least_squares():
    torch.manual_seed(0)
    bands, bases = torch.randn(1, 9, 12, 12), torch.randn(1, 8, 12, 12)
    vectors = bases.flatten(2).mT
    expected = (vectors @ torch.linalg.lstsq(vectors, bands.flatten(2).mT).solution).mT.reshape(bands.shape)
    torch.testing.assert_close(thunder.project_onto_bases(bands, bases), expected, atol=0.02, rtol=0)
    torch.testing.assert_close(thunder.apply_inverse_haar(thunder.apply_haar(bands), 9), bands)


@pytest.mark.parametrize(("shifted", "rows", "columns"), [(False, (0, 8), (8, 16)), (True, (0, 4), (12, 20))])
def test_attention_stays_inside_its_window(shifted, rows, columns):
    torch.manual_seed(0)
    x, expected = torch.randn(1, 16, 24, 64, requires_grad=True), torch.zeros(16, 24, dtype=torch.bool)
    scunet.WindowAttention(64, shifted)(x)[0, 1, 13].sum().backward()
    expected[slice(*rows), slice(*columns)] = True
    assert (x.grad[0].abs().sum(-1) > 1e-12).equal(expected)


@pytest.mark.parametrize(
    ("architecture", "options", "message"),
    [
        ("edge", {"width": 3}, "choose from widths"),
        ("edge", {"up": ["wide", ""]}, "KERNEL"),
        ("unet", {"width": 10**6}, "512"),
    ],
)
def test_invalid_options_report_error(architecture, options, message):
    with pytest.raises(Error, match=message):
        models.build_network(architecture, options)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [*((name, SMALL_OPTIONS[name]) for name in ("edge", "scunet", "restormer", "unet")), ("edge", {"lapped": []})],
)
@torch.no_grad()
def test_signed_sqrt_conversion_preserves_the_interior(architecture, options):
    torch.manual_seed(0)
    network = models.build_network(architecture, options)
    signal = torch.rand(1, network.geometry.input_cell**2, 64, 64)
    expected = network(colour.encode_sqrt(signal)).image[..., 28:36, 28:36]
    network.convert_input_curve("signed_sqrt")
    actual = network(colour.encode_signed_sqrt(signal)).image[..., 28:36, 28:36]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_converted_coarse_levels_are_unaffected_by_a_pedestal():
    torch.manual_seed(0)
    network = models.build_network("edge", SMALL_OPTIONS["edge"])
    signal = 0.02 * torch.randn(1, 16, 16, 16)
    expected = network(colour.encode_sqrt(signal)).features[2]
    network.convert_input_curve("signed_sqrt")
    torch.testing.assert_close(network(colour.encode_signed_sqrt(signal)).features[2], expected)


@torch.no_grad()
def test_converted_scunet_is_unaffected_by_a_pedestal_until_trained():
    torch.manual_seed(0)
    network = models.build_network("scunet", {"width": 4, "blocks": 1})
    signal = 0.02 * torch.randn(1, 4, 64, 64)
    expected = network(colour.encode_sqrt(signal)).image
    network.convert_input_curve("signed_sqrt")
    torch.testing.assert_close(network(colour.encode_signed_sqrt(signal)).image, expected)
    network.m_head[0].weight[:, 4:] = 0.1
    assert (network(colour.encode_signed_sqrt(signal)).image - expected).abs().max() > 1e-3


def test_video_models_cost_as_much_as_edge_and_half_of_it():
    edge, video, lite = (
        Checkpoint.load(name).network.count_macs_per_pixel() for name in ("edge", "edge-video", "edge-video-lite")
    )
    assert video == pytest.approx(edge, rel=0.1)
    assert lite == pytest.approx(edge / 2, rel=0.2)
