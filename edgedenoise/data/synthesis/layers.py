"""Moving scenes: a background and object layers, each a texture with its own motion.

`sample_layers` draws the parameters on the host. The other functions render them on the training device.
"""

import functools

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgedenoise_runtime.arrays import Array

from .augmentation import Augmentation
from .scene_random import SceneRandom
from .texture_pool import TexturePool

OBJECT_LAYER_COUNT = 2
SILHOUETTE_WAVE_COUNT = 5
# Frames are rendered with this margin, which the lens blur consumes.
BLUR_RADIUS = 6
# Warps and silhouettes are smooth, so they are evaluated about this many pixels apart.
GEOMETRY_STRIDE = 4
OPENCV_MODES = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}


def _sample_textures(
    random: SceneRandom, pool: TexturePool, augmentation: Augmentation, times: Array, layer_count: int
) -> dict[str, Array]:
    is_synthetic = random.sample_bernoulli(augmentation.drawn_share, layer_count)
    first_index, clip_length = np.moveaxis(
        pool.scene_ranges[random.sample_index(len(pool.scene_ranges), layer_count)], 2, 0
    )
    first_index = np.where(is_synthetic, random.sample_index(pool.synthetic_count, layer_count), first_index)
    # An object with the background's texture has little contrast, which makes its motion hard to detect.
    first_index = np.where(random.sample_bernoulli(0.3, layer_count), first_index[:, :1], first_index)
    # A clip plays forwards and then backwards.
    last_frame = np.where(is_synthetic, 0, clip_length - 1)[:, :1]
    phase = (times + random.sample_index(64, 1)) % np.maximum(2 * last_frame, 1)
    return {
        "background_index": first_index[:, :1] + last_frame - np.abs(last_frame - phase),
        "object_index": first_index[:, 1:],
        "is_synthetic": is_synthetic[:, 0],
        "is_clip": last_frame[:, 0] > 0,
    }


def _sample_displacement(random: SceneRandom, is_moving: Array, times: Array, durations: Array) -> tuple[Array, Array]:
    """Return (scenes, layers, frames, [x, y, angle, log scale]), and the time for which each layer has moved."""
    layer_count = is_moving.shape[1]
    is_object = np.arange(layer_count) > 0
    # Some layers start or stop during the scene, where a temporal filter would leave a ghost.
    start = random.sample_bernoulli(0.2, layer_count) * random.sample_uniform(0, 1, layer_count) * durations[:, None]
    length = np.where(random.sample_bernoulli(0.2, layer_count), random.sample_uniform(0, 0.7, layer_count), 1)
    elapsed = (times[:, None] - start[..., None]).clip(0, (length * durations[:, None])[..., None]) * is_moving[
        ..., None
    ]
    speed = random.sample_log_uniform(np.where(is_object, 0.15, 0.08), np.where(is_object, 20, 10), layer_count)
    velocity = speed * np.exp(1j * random.sample_uniform(0, 2 * np.pi, layer_count))
    shake = random.sample_normal(0.8, layer_count, 2) @ [1, 1j] * speed * random.sample_bernoulli(0.6, layer_count)
    shake_rate = random.sample_uniform(0.2, 1.5, layer_count, 1)
    shift = velocity[..., None] * elapsed + shake[..., None] * np.sin(shake_rate * elapsed)
    spin, zoom = (
        (random.sample_normal(sigma, layer_count) * speed.clip(0, 3) * random.sample_bernoulli(0.4, layer_count))[
            ..., None
        ]
        for sigma in (0.002, 0.0012)
    )
    return np.stack([shift.real, shift.imag, spin * elapsed, (zoom * elapsed).clip(-0.3, 0.15)], 3), elapsed


def sample_layers(
    random: SceneRandom, pool: TexturePool, augmentation: Augmentation, crop_size: int, times: Array, durations: Array
) -> dict[str, Array]:
    """`times` is (scenes, frames), and `durations` is (scenes,), both in frames from the start of each scene."""
    layer_count = 1 + OBJECT_LAYER_COUNT * bool(durations.max() > 1)
    is_object = np.arange(layer_count) > 0
    parameters = _sample_textures(random, pool, augmentation, times, layer_count)
    # A real clip has its own motion, so it seldom gets more.
    motion_factor = np.where(parameters.pop("is_clip"), 0.2, 1)[:, None]
    camera_probability = augmentation.camera_motion_probability * motion_factor
    is_moving = random.sample_bernoulli(np.where(is_object, 0.85, camera_probability), layer_count)
    displacement, elapsed = _sample_displacement(random, is_moving, times, durations)

    # Most layers start on the pixel grid, so that still frames are as sharp as the dataset's images.
    is_resampled = random.sample_bernoulli(np.where(is_object, 0.7, 0.3), layer_count)
    quarter_turns = random.sample_uniform(0, 4, layer_count)
    angle = np.pi / 2 * np.where(is_resampled, quarter_turns, np.floor(quarter_turns))
    log_scale = is_resampled * random.sample_uniform(np.where(is_object, -0.7, -0.15), 0.3, layer_count)
    centre = np.floor(random.sample_uniform(0.4 * crop_size, pool.size - 0.4 * crop_size, layer_count, 2))
    pose = np.concatenate([centre, angle[..., None], log_scale[..., None]], 2)[:, :, None] + displacement
    parameters |= {"pose": pose, "mirror": np.where(random.sample_bernoulli(0.5, layer_count), -1, 1)}
    if layer_count == 1:
        return parameters

    is_warped = is_moving & random.sample_bernoulli(np.where(is_object, 0.5, 0.15), layer_count)
    has_objects = random.sample_bernoulli(augmentation.object_probability * motion_factor, 1)
    is_translucent = random.sample_bernoulli(0.2, OBJECT_LAYER_COUNT)
    wave_shape = OBJECT_LAYER_COUNT, SILHOUETTE_WAVE_COUNT
    wave_scale = random.sample_log_uniform(0.012, 0.07, OBJECT_LAYER_COUNT, 1, 1)
    return parameters | {
        "warp_amplitude": is_warped * random.sample_log_uniform(0.4, 6, layer_count),
        "warp_frequency": random.sample_normal(0.03, layer_count, 4),
        "warp_phase": elapsed * random.sample_uniform(0.03, 0.5, layer_count, 1),
        "wave_frequency": random.sample_normal(1, *wave_shape, 2) * wave_scale,
        "wave_phase": random.sample_uniform(0, 2 * np.pi, *wave_shape),
        "silhouette_threshold": random.sample_uniform(0.7, 3.4, OBJECT_LAYER_COUNT),
        "edge_slope": 1 / (3 * wave_scale[..., 0, 0] * random.sample_log_uniform(0.7, 6, OBJECT_LAYER_COUNT)),
        "opacity": has_objects * np.where(is_translucent, random.sample_uniform(0.1, 0.6, OBJECT_LAYER_COUNT), 1),
        "object_gain": random.sample_log_uniform(0.5, 1.2, OBJECT_LAYER_COUNT),
    }


def _create_offsets(size: int, count: int, device: torch.device) -> Tensor:
    """Return `count` evenly spaced offsets from the centre pixel, from the first of `size` pixels to the last."""
    return torch.linspace(0, size - 1, count, device=device) - size // 2


def compute_layer_geometry(parameters: dict[str, Tensor], crop_size: int) -> tuple[list[Tensor], list[Tensor]]:
    """Return each layer's texture coordinates, (scenes, frames, [x, y], size, size), and each object layer's alpha."""
    size, device = crop_size + 2 * BLUR_RADIUS, parameters["pose"].device
    offsets = _create_offsets(size, size // GEOMETRY_STRIDE + 2, device)
    # Linear interpolation from the nodes at `offsets` to every pixel, as a matrix.
    distances = (_create_offsets(size, size, device)[:, None] - offsets).abs() / (offsets[1] - offsets[0])
    interpolation = (1 - distances).clamp_min(0)
    coordinates, alphas = [], []
    for layer in range(parameters["pose"].shape[1]):
        centre_x, centre_y, angle, log_scale = parameters["pose"][:, layer, :, :, None, None].unbind(2)
        u, v = offsets * parameters["mirror"][:, layer, None, None, None], offsets[:, None]
        cosine, sine = angle.cos() * log_scale.exp(), angle.sin() * log_scale.exp()
        x, y = (centre_x + cosine * u) - sine * v, (centre_y + sine * u) + cosine * v
        if "warp_amplitude" in parameters:
            amplitude = parameters["warp_amplitude"][:, layer, None, None, None]
            frequency = parameters["warp_frequency"][:, layer, :, None, None, None].unbind(1)
            phase = parameters["warp_phase"][:, layer, :, None, None]
            x = x + amplitude * (frequency[0] * u + phase + frequency[1] * v).sin()
            y = y + amplitude * (frequency[2] * u - 1.3 * phase + frequency[3] * v).sin()
        coordinates.append(interpolation @ torch.stack([x, y], 2) @ interpolation.T)
        if layer:
            # The silhouette is where a sum of plane waves, fixed to the texture, exceeds a threshold.
            frequencies, phases, threshold, slope, opacity = (
                parameters[name][:, layer - 1, ..., None, None, None]
                for name in ("wave_frequency", "wave_phase", "silhouette_threshold", "edge_slope", "opacity")
            )
            height = -threshold
            for wave in range(SILHOUETTE_WAVE_COUNT):
                height = height + (frequencies[:, wave, 0] * x + frequencies[:, wave, 1] * y + phases[:, wave]).sin()
            alphas.append((interpolation @ (height * slope) @ interpolation.T).clamp(0, 1) * opacity)
    return coordinates, alphas


def _remap_with_torch(textures: Tensor, indices: Tensor, coordinates: Tensor, mode: str) -> Tensor:
    grid = coordinates.movedim(2, -1) * (2 / (textures.shape[-1] - 1)) - 1
    sources = textures[indices.flatten()].float()
    sampled = functional.grid_sample(sources, grid.reshape(len(sources), -1, *grid.shape[3:]), mode, "reflection", True)
    return sampled.unflatten(2, (-1, grid.shape[2])).transpose(1, 2).reshape(*grid.shape[:2], 3, *grid.shape[2:4])


def _remap_with_opencv(textures: Tensor, indices: Tensor, coordinates: Tensor, mode: str) -> Tensor:
    sampled = torch.empty(*coordinates.shape[:2], *coordinates.shape[3:], 3)
    load_texture = functools.lru_cache(1)(lambda index: textures[index].permute(1, 2, 0).float().numpy())
    for position, index in np.ndenumerate(indices.reshape(len(indices), -1).expand(coordinates.shape[:2]).numpy()):
        x, y = coordinates[position].numpy()
        cv2.remap(load_texture(index), x, y, OPENCV_MODES[mode], sampled[position].numpy(), cv2.BORDER_REFLECT_101)
    return sampled.movedim(-1, 2)


def sample_textures(textures: Tensor, indices: Tensor, coordinates: Tensor, mode: str) -> Tensor:
    """Return (scenes, frames, 3, size, size). `indices` is (scenes, 1), or (scenes, frames) for a clip."""
    # On a CPU, torch's grid_sample takes several times as long as OpenCV's remap.
    remap = _remap_with_opencv if textures.is_cpu else _remap_with_torch
    return remap(textures, indices.long(), coordinates, mode)


def composite_layers(parameters: dict[str, Tensor], layers: list[Tensor], alphas: list[Tensor]) -> Tensor:
    """Return linear sRGB as (frames, scenes, 3, size, size)."""
    image = layers[0]
    for index, (layer, alpha) in enumerate(zip(layers[1:], alphas, strict=True)):
        image = image.lerp(layer * parameters["object_gain"][:, index, None, None, None, None], alpha[:, :, None])
    is_flat = parameters["is_flat"][:, None, None, None, None] > 0
    return torch.where(is_flat, parameters["flat_colour"][:, None, :, None, None], image).transpose(0, 1).contiguous()


def apply_lens_blur(image: Tensor, sigmas: Tensor) -> Tensor:
    """Blur (frames, scenes, 3, size, size) by `sigmas`, (scenes, 3), and remove the margin."""
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=image.device)
    taps = (-(offsets**2) / (2 * sigmas.reshape(-1, 1).clamp_min(0.05) ** 2)).softmax(1)
    planes = functional.conv2d(image.flatten(1, 2), taps[:, None, :, None], groups=len(taps))
    return functional.conv2d(planes, taps[:, None, None], groups=len(taps)).unflatten(1, (-1, 3))
