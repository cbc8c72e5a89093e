"""VGG features, for the perceptual loss (thesis §3.4.3.3) and the dataset plot (§4.1.3)."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedenoise.checkpoint import read_tensors
from edgedenoise.training.recipe import PerceptualSettings
from edgedenoise_runtime.errors import Error, check_choice, get_last_line, import_optional

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def find_weights(source: str, download: bool) -> Path:
    """`source` is a safetensors file, or a Hugging Face repository that holds model.safetensors."""
    if Path(source).exists() or source.endswith(".safetensors"):
        return Path(source)
    hub = import_optional("huggingface_hub", "train")
    try:
        return Path(hub.hf_hub_download(source, "model.safetensors", local_files_only=not download))
    except Exception as error:  # The hub's errors share no narrower base class.
        if not download:
            raise Error(f"VGG weights {source} are not on this machine; add --download, or name a file") from error
        raise Error(f"cannot download VGG weights {source}: {get_last_line(error)}; name a file instead") from error


class Vgg(nn.Module):
    """The convolutions of any VGG without batch norm, laid out from torchvision's key names."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        tensors, _ = read_tensors(path, "VGG weights")
        indices = sorted(int(match[1]) for key in tensors if (match := re.fullmatch(r"features\.(\d+)\.weight", key)))
        if not indices or any(tensors[f"features.{index}.weight"].ndim != 4 for index in indices):
            raise Error(f"{path} is not a plain VGG: it needs convolutions named features.N.weight")
        layers: dict[str, nn.Module] = {}
        block, layer_index = 1, 0
        for index, next_index in zip(indices, [*indices[1:], None], strict=True):
            weight, layer_index = tensors[f"features.{index}.weight"], layer_index + 1
            layer = nn.Conv2d(weight.shape[1], weight.shape[0], 3, padding=1)
            layer.load_state_dict({"weight": weight, "bias": tensors[f"features.{index}.bias"]})
            layers |= {f"conv{block}_{layer_index}": layer, f"relu{block}_{layer_index}": nn.ReLU()}
            if next_index != index + 2:
                layers[f"pool{block}"] = nn.MaxPool2d(2, ceil_mode=True)
                block, layer_index = block + 1, 0
        self.layers = nn.ModuleDict(layers).requires_grad_(False)

    def forward(self, srgb: Tensor, names: Sequence[str]) -> list[Tensor]:
        mean, std = srgb.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        x = ((srgb - mean) / std).contiguous(memory_format=torch.channels_last)
        feature_maps = {}
        for name, layer in self.layers.items():
            x = layer(x)
            if name in names:
                feature_maps[name] = x
                if feature_maps.keys() >= set(names):
                    break
        return [feature_maps[name] for name in names]


class PerceptualLoss:
    def __init__(self, settings: PerceptualSettings, download: bool, device: torch.device) -> None:
        self.vgg = Vgg(find_weights(settings.vgg, download)).to(device)
        self.names, self.weights = [name.lower() for name in settings.layers], settings.weights
        for name in self.names:
            check_choice(f"layer of {settings.vgg}:", name, list(self.vgg.layers))

    def __call__(self, image: Tensor, target: Tensor) -> Tensor:
        pairs = zip(self.weights, self.vgg(image, self.names), self.vgg(target, self.names), strict=True)
        return torch.stack(
            [weight * functional.l1_loss(image_map, target_map) for weight, image_map, target_map in pairs]
        ).sum()
