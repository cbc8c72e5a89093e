"""Which data trains the best U-Net (thesis §4.1)."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from edgedenoise.checkpoint import Checkpoint
from edgedenoise.data.sources import manifest
from edgedenoise.data.sources.manifest import Item
from edgedenoise.data.sources.scenes import SceneDataset
from edgedenoise_bench.protocol import CROP_SIZE
from edgedenoise_bench.quality import compute_ssim
from edgedenoise_runtime.errors import Error, check_choice
from edgedenoise_runtime.files import write_atomically
from edgedenoise_runtime.metrics import compute_psnr

from .distributed import DistributedContext
from .losses.perceptual import Vgg
from .pipeline import Pipeline
from .recipe import Recipe
from .trainer import Trainer
from .validation import Validator

GAIN_DB = 60
VGG_INPUT_SIZE = 224
MAX_POINTS_PER_SOURCE = 500


@dataclass(frozen=True)
class Row:
    data: str
    scenes: int
    psnr_db: float
    ssim: float


def _group_by_source(items: Sequence[Item]) -> dict[str, list[Item]]:
    ordered = manifest.shuffle_by_name(items)
    return {name: [item for item in ordered if item.source == name] for name in sorted({i.source for i in items})}


def create_subsets(items: Sequence[Item], selection: Sequence[str]) -> dict[str, list[Item]]:
    """Each source, all, the selection, and a half and a quarter that keep the sources' proportions."""
    training = [item for item in items if item.split == "train"]
    sources = _group_by_source(training)
    for name in selection:
        check_choice("source", name, sources)
    subsets = {f"only {name}": members for name, members in sources.items()} | {"all": training}
    if selection:
        subsets["selected"] = [item for item in training if item.source in selection]
    for name, divisor in (("half", 2), ("quarter", 4)):
        subsets[name] = [item for members in sources.values() for item in members[: -(-len(members) // divisor)]]
    return {name: members for name, members in subsets.items() if len(members) > 1}


def _score_checkpoint(checkpoint: Checkpoint, test: SceneDataset, device: torch.device) -> tuple[float, float]:
    """Return the mean PSNR and SSIM on `test`."""
    crop_size = min(CROP_SIZE, *(min(test.read(item.clean).shape[:2]) for item in test.items))
    validator = Validator(test, checkpoint.description.sensor, crop_size, device)
    pipeline = Pipeline(checkpoint.network.to(device), checkpoint.description.white_balanced)
    frames = validator.denoise_scenes(pipeline, ("sharp", GAIN_DB))
    pairs = ([image.permute(1, 2, 0).numpy() for image in images] for _, *images in frames)
    psnrs, ssims = zip(*((compute_psnr(*pair), compute_ssim(*pair)) for pair in pairs), strict=True)
    return statistics.fmean(psnrs), statistics.fmean(ssims)


def compare(
    scenes: SceneDataset,
    selection: Sequence[str],
    recipe: Recipe,
    output_directory: Path,
    context: DistributedContext,
    progress_callback: Callable[[float, str], None],
) -> list[Row]:
    """Train on each subset, and score on the whole test split. Finished runs in `output_directory` are not repeated."""
    test = SceneDataset(scenes.directory, [item for item in scenes.items if item.split == "test"])
    if not test.items:
        raise Error(f"{scenes.directory} has no test split, as no source has 5 scenes")
    subsets, rows = create_subsets(scenes.items, selection), []
    for index, (name, items) in enumerate(subsets.items()):

        def report_progress(progress: float, text: str, finished_count: int = index, label: str = name) -> None:
            progress_callback((finished_count + progress) / len(subsets), f"{label}: {text}")

        trainer = Trainer(
            recipe, SceneDataset(scenes.directory, items), output_directory / name.replace(" ", "-"), context
        )
        trainer.train(report_progress)
        rows.append(
            Row(name, len(items), *_score_checkpoint(Checkpoint.load(trainer.model_path), test, context.device))
        )
    return rows


@torch.no_grad()
def plot_features(scenes: SceneDataset, vgg: Vgg, path: Path) -> None:
    """t-SNE of the last pooling layer of VGG16 (§4.1.3)."""
    sources = {name: members[:MAX_POINTS_PER_SOURCE] for name, members in _group_by_source(scenes.items).items()}
    thumbnails = (scenes.render_thumbnail(item, VGG_INPUT_SIZE) for members in sources.values() for item in members)
    layer_names = list(vgg.layers)[-1:]
    features = [vgg(torch.from_numpy(rgb).permute(2, 0, 1)[None] / 255, layer_names)[0].flatten() for rgb in thumbnails]
    points = TSNE(perplexity=min(30, (len(features) - 1) / 3), random_state=0).fit_transform(
        torch.stack(features).numpy()
    )
    figure = Figure((8, 6), layout="constrained")
    axes = figure.subplots()
    end_indices = np.cumsum([len(members) for members in sources.values()])
    markers = [axes.scatter(part[:, 0], part[:, 1], s=14) for part in np.split(points, end_indices[:-1])]
    for text in figure.legend(markers, list(sources), loc="outside right center").get_texts():
        text.set_parse_math(False)
    axes.set(title="t-SNE of VGG16 features, by source", xticks=[], yticks=[])
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
