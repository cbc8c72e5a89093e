"""Every module that a training step updates, and the weighted terms of its loss."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedenoise.checkpoint import Checkpoint
from edgedenoise.data.synthesis.batches import Batch
from edgedenoise.data.synthesis.sensor_noise import mosaic_planes
from edgedenoise.models import Network
from edgedenoise_export.network_output import NetworkOutput, State
from edgedenoise_export.quantization.fake_quantization import FakeQuantizer
from edgedenoise_runtime.errors import Error

from .losses import activations, flat_field, pixel
from .losses.adversarial import Discriminator
from .losses.distillation import FeatureLoss
from .losses.perceptual import PerceptualLoss
from .pipeline import Pipeline, render_target
from .recipe import Recipe

log = logging.getLogger("edgedenoise")
Terms = dict[str, Tensor]
CLIPPING_GRADIENT_LEAK = 0.5
# The gate loss ignores the spatial filter, so it fades out over this fraction of the run.
GATE_LOSS_END = 0.3


class Objective(nn.Module):
    """The teacher and VGG are not submodules, which keeps them out of the training state and of DDP.

    The attribute names of submodules are keys of the training state.
    """

    def __init__(self, recipe: Recipe, network: Network, example: Batch, download: bool) -> None:
        super().__init__()
        weights, device, geometry = recipe.loss, example.noisy.device, network.geometry
        self.weights = {name: weight for name, weight in vars(weights).items() if weight}
        self.network, self.simulation = network.to(device), FakeQuantizer(network)
        self.pipeline = Pipeline(network, recipe.white_balanced)
        if (weights.thumbnail or weights.coarse) and geometry.domain != "srgb":
            raise Error("the thumbnail and coarse losses are Thunder's; set them to 0 for other architectures")
        for name, is_applicable, reason in (
            ("field", geometry.domain == "raw", "does not take raw frames"),
            ("bayer", geometry.domain == "raw", "does not take raw frames"),
            ("awake", network.get_rectified_layers(), "has none of edge's residual blocks"),
            ("gate", network.get_gate_layer(), "is not recurrent"),
        ):
            if not is_applicable and self.weights.pop(name, None):
                log.warning("loss.%s has no effect, because this network %s", name, reason)
        self._monitored_layers = network.get_rectified_layers() if "awake" in self.weights else []
        self._flat_probability = recipe.flat_field_probability
        self._layer_outputs: dict[nn.Module, Tensor] = {}
        if weights.perceptual:
            self.perceptual = PerceptualLoss(recipe.perceptual, download, device)
        if weights.adversarial:
            self.discriminator = Discriminator(recipe.discriminator_width)
        self.teacher, self._teacher_fraction = None, recipe.teacher_fraction
        if weights.distils:
            teacher = Checkpoint.load(recipe.teacher)
            if teacher.network.geometry.domain != geometry.domain or teacher.network.geometry.states:
                raise Error(
                    f"teacher {recipe.teacher} must be a single-frame model of the student's domain, {geometry.domain}"
                )
            teacher.network.requires_grad_(False).to(device).to(memory_format=torch.channels_last)
            self.teacher = Pipeline(teacher.network, teacher.description.white_balanced)
        if self.teacher and weights.feature:
            student_features, teacher_features = self.pipeline.infer(example).features, self.run_teacher(example)[1]
            self.feature_loss = FeatureLoss(student_features, teacher_features, recipe.feature_weights)

    def configure(self, quantize: bool, dtype: torch.dtype) -> None:
        """Set a stage's precision."""
        self.simulation.requires_grad_(quantize)
        self.pipeline = dataclasses.replace(self.pipeline, quantize=quantize, dtype=dtype)
        self.teacher = self.teacher and dataclasses.replace(self.teacher, dtype=dtype)

    def get_monitored_layers(self) -> list[nn.Module]:
        """Return the layers whose outputs must reach `record_layer_output` during `forward`."""
        gate_layer = self.network.get_gate_layer()
        return [*self._monitored_layers, *([gate_layer] if gate_layer and "gate" in self.weights else [])]

    def record_layer_output(self, layer: nn.Module, _: tuple[Tensor, ...], output: Tensor) -> None:
        self._layer_outputs[layer] = output

    @torch.no_grad()
    def run_teacher(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """Return the teacher's sRGB output and feature maps."""
        assert self.teacher
        srgb, output = self.teacher.denoise(batch)
        return srgb, self.teacher.crop_features(output.features, srgb.shape[2])

    def _run_student(self, batch: Batch, state: State) -> tuple[NetworkOutput, Terms]:
        """Return only the features that a loss uses, so that a compiled graph need not store the others."""
        output, terms = self.pipeline.infer(batch, state), {}
        if self._monitored_layers:
            losses = [
                activations.compute_dead_relu_loss(self._layer_outputs[layer]) for layer in self._monitored_layers
            ]
            terms["awake"] = torch.stack(losses).sum()
        if "gate" in self.weights and (gate_layer := self.network.get_gate_layer()):
            clean_cells = self.pipeline.preprocess(batch._replace(noisy=mosaic_planes(batch.camera_rgb)))
            terms["gate"] = activations.compute_gate_loss(
                self._layer_outputs[gate_layer], output.features[0], state["average"], clean_cells
            )
        self._layer_outputs.clear()
        uses_features = self.weights.keys() & {"feature", "thumbnail", "coarse"}
        return NetworkOutput(output.image, output.state, output.features if uses_features else []), terms

    def _compute_image_terms(self, pixels: Tensor, batch: Batch, target: Tensor) -> Terms:
        image = self.pipeline.postprocess(pixels, batch)
        if "camera" not in self.weights and self.pipeline.is_raw:
            # The ISP's clipping passes no gradient, so an output below black would never recover.
            image = image + CLIPPING_GRADIENT_LEAK * (pixels - pixels.detach())
        scene_weights = 1 - (1 - flat_field.FLAT_FIELD_SCENE_WEIGHT) * batch.is_flat
        losses = pixel.PixelLosses(image, target, scene_weights)
        get_network_target = functools.partial(self.pipeline.compute_network_target, batch)
        formulas: dict[str, Callable[[], Tensor]] = {
            "log_mse": losses.compute_log_mse,
            "camera": lambda: pixel.compute_pre_isp_log_mse(pixels, get_network_target()),
            "bayer": lambda: pixel.compute_bayer_log_mse(pixels, get_network_target(), scene_weights),
            "bias": losses.compute_mean_error,
            "field": lambda: flat_field.compute_flat_field_loss(losses.error, batch.is_flat, self._flat_probability),
            "stuck": lambda: losses.compute_defective_pixel_loss(batch.defect_mask),
            "l1": lambda: losses.error.abs().mean(),
            "gradient": losses.compute_gradient_loss,
            "ssim": lambda: 1 - pixel.compute_ssim(image, target),
            "response": lambda: functional.l1_loss(image, batch.teacher_srgb),
            "response_mse": lambda: losses.compute_response_mse(batch.teacher_srgb),
        }
        terms = {name: formula() for name, formula in formulas.items() if name in self.weights}
        with self.pipeline.autocast(image.device):
            if "perceptual" in self.weights:
                terms["perceptual"] = self.perceptual(image, target)
            if "adversarial" in self.weights:
                terms["adversarial"] = self.discriminator.compute_generator_loss(image)
                terms["discriminator"] = self.discriminator.compute_discriminator_loss(image, target)
        return terms

    def _add_teacher_output(self, batch: Batch, target: Tensor, is_first_frame: bool) -> tuple[Batch, list[Tensor]]:
        """Fill `teacher_srgb`. Where the teacher is not run, or is worse than the student can be, use the ground truth.

        That is so on flat fields, and on every frame but a scene's first, because the teacher has no state.
        """
        teacher_srgb, features = target.clone(), list[Tensor]()
        if is_first_frame:
            subset = batch.select_scenes(slice(math.ceil(len(teacher_srgb) * self._teacher_fraction)))
            output, features = self.run_teacher(subset)
            is_useful = (subset.is_first > subset.is_flat)[:, None, None, None]
            teacher_srgb[: len(output)] = torch.where(is_useful, output, teacher_srgb[: len(output)])
        return batch._replace(teacher_srgb=teacher_srgb), features

    def forward(
        self,
        clip: list[Batch],
        state: State,
        progress: Tensor,
        compile_function: Callable[[Any], Any],
        compile_network: bool,
    ) -> tuple[Terms, State]:
        """Return each weighted term, averaged over `clip`, and the state after its last frame.

        The discriminator's loss is among the terms, and its gradient reaches only the discriminator.
        """
        run_student = compile_function(Objective._run_student) if compile_network else Objective._run_student
        frame_terms: list[Terms] = []
        for batch in clip:
            output, terms = run_student(self, batch, state)
            state = output.state
            target = compile_function(render_target)(batch)
            if self.teacher and not batch.teacher_srgb.numel():
                batch, teacher_features = self._add_teacher_output(batch, target, is_first_frame=not frame_terms)
                if teacher_features and "feature" in self.weights:
                    student_features = [feature[: len(teacher_features[0])] for feature in output.features]
                    terms["feature"] = self.feature_loss(student_features, teacher_features)
            if "thumbnail" in self.weights:
                terms["thumbnail"] = pixel.compute_thumbnail_loss(output.features[0].float(), target)
            if "coarse" in self.weights:
                terms["coarse"] = functional.l1_loss(output.features[1].float(), target)
            # Outside the compiled function, which would repeat this rearrangement as a scalar gather in each kernel.
            pixels = self.pipeline.to_pixels(output.image, batch)
            image_terms = compile_function(Objective._compute_image_terms)(self, pixels, batch, target)
            frame_terms.append(terms | image_terms)
        # The flat-field gradient is noisy, so its weight rises as the learning rate falls.
        schedules = {"field": 0.2 + 1.6 * progress, "gate": (1 - progress / GATE_LOSS_END).clamp_min(0)}
        return {
            name: torch.stack([terms[name] for terms in frame_terms if name in terms]).mean()
            * (self.weights.get(name, 1.0) * schedules.get(name, 1.0))
            for name in frame_terms[0]
        }, state
