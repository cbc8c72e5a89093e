import logging
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from . import console, options

app = Typer(help="Build a training dataset, or compare its sources.", no_args_is_help=True, rich_markup_mode=None)
log = logging.getLogger("edgedenoise")


@app.command("build")
@options.add_layout_options
def build_dataset(
    context: Context,
    directories: Annotated[list[Path], Argument(help="Directories of raw frames or photos. Each is one source.")],
    output: Annotated[Path, Option("-o", "--output", help="The dataset's directory.")],
    crop: Annotated[int, Option(min=32, help="The maximum width and height of each file's crop.")] = 1024,
    seed: Annotated[int, Option(min=0, help="The seed for crop positions and simulated illuminants.")] = 0,
    clean_only: Annotated[bool, Option("--clean-only", help="Omit the noisy files of real pairs.")] = False,
    by_prefix: Annotated[bool, Option("--by-prefix", help="A file's source is its name up to a - or _.")] = False,
    gray_photos: Annotated[
        bool, Option("--gray-photos", help="Read single-channel images as photos, not as raw mosaics.")
    ] = False,
    sensor: options.Profile = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Remove the scenes of earlier builds.")] = False,
    json: options.Json = False,
) -> None:
    """Convert raw frames and photos to training scenes.

    Repeat the command to resume, or to add files or directories.
    """
    from edgedenoise.data.sources import builder
    from edgedenoise.data.sources.unify import BuildSettings
    from edgedenoise.sensor_selection import SensorSelection

    selection = SensorSelection(sensor, options.get_sensor_overrides(context.params))
    settings = BuildSettings(crop, seed, selection, clean_only, by_prefix, gray_photos)
    with console.show_progress() as progress_callback:
        manifest = builder.build_dataset(directories, output, settings, progress_callback, overwrite)
    for origin, reason in manifest.skipped.items():
        log.warning("skipped %s: %s", origin, reason)
    splits, sources = Counter(item.split for item in manifest.items), Counter(item.source for item in manifest.items)
    if json:
        summary = {"train": splits["train"], "test": splits["test"], "sources": sources, "skipped": manifest.skipped}
        print(console.to_json(summary))
    else:
        console.print_lines(
            f"{splits['train']} training and {splits['test']} test scenes; {len(manifest.skipped)} files skipped",
            f"check the colours and orientation in {output / builder.CONTACT_SHEET_NAME}",
        )


@app.command("study")
def study_sources(
    dataset: Annotated[Path, Argument(help="A built dataset with several sources.")],
    output: Annotated[Path, Option("-o", "--output", help="The directory for the runs, table and plot.")] = Path(
        "runs/study"
    ),
    select: Annotated[list[str] | None, Option(help="A source of the selection; repeatable.")] = None,
    recipe: Annotated[str, Option(help="The recipe to train on each subset.")] = "study",
    steps: Annotated[int | None, Option(help="The number of steps in each run. [default: the recipe's]")] = None,
    overrides: options.Overrides = None,
    vgg: Annotated[str, Option(help="A safetensors file or a Hugging Face repository.")] = "timm/vgg16.tv_in1k",
    device: options.TrainingDevice = "auto",
    download: options.Download = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Compare the sources of a dataset as training data.

    Train a U-Net on each source, on all, on a selection, on a half and on a quarter, and plot the sources by t-SNE.
    """
    options.require_extra("train")
    from edgedenoise.data.sources.manifest import Manifest
    from edgedenoise.data.sources.scenes import SceneDataset
    from edgedenoise.training import distributed, study
    from edgedenoise.training.losses import perceptual
    from edgedenoise.training.recipe import load_recipe
    from edgedenoise_bench import report
    from edgedenoise_runtime.outputs import OutputPolicy

    from .train import keep_freed_memory

    policy = OutputPolicy(overwrite=overwrite)
    plot_path, table_path = (policy.reserve(output / name, explicit=False) for name in ("tsne.png", "table.md"))
    scenes = SceneDataset(dataset, Manifest.load(dataset).items)
    training_recipe = load_recipe(recipe, overrides or [], steps=steps)
    feature_network = perceptual.Vgg(perceptual.find_weights(vgg, download))
    keep_freed_memory()
    with distributed.init_distributed(device) as distributed_context, console.show_progress() as progress_callback:
        rows = study.compare(scenes, select or [], training_recipe, output, distributed_context, progress_callback)
        progress_callback(1, "t-SNE")
        study.plot_features(scenes, feature_network, plot_path)
        policy.record(plot_path)
    table = report.Table(
        f"On the test split, with simulated noise at {study.GAIN_DB} dB gain",
        ("training data", "scenes", "PSNR, dB", "SSIM"),
        [(row.data, row.scenes, row.psnr_db, f"{row.ssim:.3f}") for row in rows],
    )
    policy.write_bytes(table_path, report.format_markdown([table]).encode())
    if json:
        print(console.to_json({"rows": rows, "plot": str(plot_path), "noise": "simulated"}))
    else:
        console.print_tables(table)
        console.print_lines(f"wrote {plot_path}")
