"""Recipes: the settings of a training run. docs/training.md describes each key."""

import contextlib
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edgedenoise.data.synthesis.augmentation import Augmentation
from edgedenoise_runtime import serialization
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.files import read_toml

RECIPE_DIRECTORY = Path(__file__).parents[1] / "recipes"
VERSION = 1
MAX_EXTENDS = 8
MAX_OVERRIDE_CONTAINERS = 64
MAX_TEACHER_CACHE_SIZE = 1_000_000


@dataclass(frozen=True)
class Stage:
    crop: int
    batch: int
    until: float = 1.0
    quantize: bool = False
    precision: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    frame_count: int = 3

    def __post_init__(self) -> None:
        if not (16 <= self.crop <= 2048 and self.crop % 2 == 0 and 1 <= self.batch <= 4096):
            raise Error("a stage needs an even crop from 16 to 2048, and a batch from 1 to 4096")
        if not 1 <= self.frame_count <= 64:
            raise Error(f"a stage's frame_count must be from 1 to 64, not {self.frame_count}")


@dataclass(frozen=True)
class OptimizerSettings:
    kind: Literal["muon", "soap", "adam"] = "muon"
    rate: float = 0.003
    weight_decay: float = 0.05
    schedule: Literal["linear", "halving"] = "linear"
    warmup: float = 0.01
    halve_every: float = 0.2
    max_gradient_ratio: float = 0.0

    def __post_init__(self) -> None:
        if self.rate <= 0 or self.halve_every <= 0 or self.weight_decay < 0 or not 0 <= self.warmup < 1:
            raise Error("optimizer.rate and halve_every must be above 0, weight_decay at least 0, and warmup below 1")
        if self.max_gradient_ratio and self.max_gradient_ratio <= 1:
            raise Error(f"optimizer.max_gradient_ratio must be 0 or above 1, not {self.max_gradient_ratio}")

    def get_learning_rate(self, progress: float) -> float:
        decay = 1 - progress if self.schedule == "linear" else 0.5 ** int(progress / self.halve_every + 1e-9)
        return self.rate * decay * (min(1, 0.05 + progress / self.warmup) if self.warmup else 1)


@dataclass(frozen=True)
class LossWeights:
    """The weight of each term of the loss."""

    log_mse: float = 0.0
    camera: float = 0.0
    bayer: float = 0.0
    bias: float = 0.0
    field: float = 0.0
    stuck: float = 0.0
    awake: float = 0.0
    gate: float = 0.0
    l1: float = 0.0
    perceptual: float = 0.0
    adversarial: float = 0.0
    gradient: float = 0.0
    ssim: float = 0.0
    thumbnail: float = 0.0
    coarse: float = 0.0
    response: float = 0.0
    response_mse: float = 0.0
    feature: float = 0.0

    def __post_init__(self) -> None:
        if min(vars(self).values()) < 0 or not any(vars(self).values()):
            raise Error("loss weights must be at least 0, and one must be above it")

    @property
    def distils(self) -> bool:
        return bool(self.response or self.response_mse or self.feature)


@dataclass(frozen=True)
class PerceptualSettings:
    vgg: str = "timm/vgg19.tv_in1k"
    layers: tuple[str, ...] = ("relu1_2", "relu2_2", "relu5_4")
    weights: tuple[float, ...] = (0.1, 0.1, 1.0)

    def __post_init__(self) -> None:
        if not self.layers or len(self.layers) != len(self.weights):
            raise Error("perceptual.layers and perceptual.weights must have the same length, of 1 or more")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    version: int = VERSION
    architecture: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    sensor: str | None = None
    init: str | None = None
    teacher: str | None = None
    lessons: int = 0
    teacher_fraction: float = 1.0
    input_curve: Literal["sqrt", "signed_sqrt"] | None = None
    flat_field_probability: float = 0.125
    keep_best: bool = True
    white_balanced: bool = False
    seed: int = 0
    steps: int | None = None
    minutes: float | None = None
    validations: int = 5
    validation_crop: int = 256
    save_seconds: float = 60.0
    discriminator_width: int = 64
    feature_weights: tuple[float, ...] = ()
    stages: tuple[Stage, ...]
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    loss: LossWeights
    perceptual: PerceptualSettings = field(default_factory=PerceptualSettings)
    augment: Augmentation = field(default_factory=Augmentation)

    def __post_init__(self) -> None:
        budgets = [budget for budget in (self.steps, self.minutes) if budget is not None]
        if not budgets or min(budgets) <= 0:
            raise Error("give steps or minutes, above 0")
        end_fractions = [stage.until for stage in self.stages]
        if not end_fractions or end_fractions != sorted(end_fractions) or end_fractions[-1] != 1:
            raise Error("the stages' until values must ascend, and the last must be 1")
        if not self.architecture and not self.init:
            raise Error("give an architecture, or with --init, a checkpoint that has one")
        if self.loss.distils and not self.teacher:
            raise Error("distillation needs a teacher; give --teacher a checkpoint or a bundled name")
        if not 0 <= self.lessons <= MAX_TEACHER_CACHE_SIZE:
            raise Error(f"lessons must be from 0 to {MAX_TEACHER_CACHE_SIZE}")
        if self.lessons and (self.loss.feature or not self.loss.distils):
            raise Error(
                f"lessons={self.lessons} requires loss.feature=0, and loss.response or loss.response_mse above 0"
            )
        if not 0 < self.teacher_fraction <= 1:
            raise Error(f"teacher_fraction must be above 0 and at most 1, not {self.teacher_fraction}")
        if not 0 < self.flat_field_probability < 1:
            raise Error(f"flat_field_probability must be above 0 and below 1, not {self.flat_field_probability}")
        if self.seed < 0 or self.validations < 1 or self.discriminator_width < 1:
            raise Error("seed must be at least 0, and validations and discriminator_width at least 1")
        if not 16 <= self.validation_crop <= 2048 or self.validation_crop % 2:
            raise Error("validation_crop must be even, from 16 to 2048")

    def compute_progress(self, step: int, seconds: float) -> float:
        """Return the fraction of the budget that is spent. With two budgets, the first to run out ends the run."""
        return max(step / self.steps if self.steps else 0, seconds / 60 / self.minutes if self.minutes else 0)

    def get_stage(self, progress: float) -> Stage:
        return next(stage for stage in self.stages if progress < stage.until)


def list_recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml"))


def _merge_mappings(base: dict[str, Any], replacements: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    if replacements.keys() & {"steps", "minutes"}:
        merged = {key: value for key, value in base.items() if key not in ("steps", "minutes")}
    for key, value in replacements.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = merged[key] | value
        elif isinstance(value, dict) and key == "stages" and isinstance(merged.get(key), list):
            merged[key] = [stage | value if isinstance(stage, dict) else stage for stage in merged[key]]
        else:
            merged[key] = value
    return merged


def _read_recipe(name: str, base_directory: Path, depth: int = 0) -> dict[str, Any]:
    path = RECIPE_DIRECTORY / f"{name}.toml" if name in list_recipe_names() else base_directory / name
    if not path.exists():
        raise Error(f"recipe {name} is neither a file nor one of {', '.join(list_recipe_names())}")
    if depth > MAX_EXTENDS:
        raise Error(f"recipe {path} extends itself, or more than {MAX_EXTENDS} others")
    mapping = read_toml(path, "recipe")
    serialization.check_version(mapping, VERSION, f"recipe {path}")
    parent = mapping.pop("extends", None)
    return _merge_mappings(_read_recipe(str(parent), path.parent, depth + 1), mapping) if parent else mapping


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise Error(f"--set takes KEY=VALUE, not {override!r}")
    value: Any = text.strip()
    if max(key.count("."), text.count("[") + text.count("{")) > MAX_OVERRIDE_CONTAINERS:
        raise Error(f"--set {key:.40} has more than {MAX_OVERRIDE_CONTAINERS} nested keys, lists or tables")
    # A bare word or path is a string, so that it needs no quotes inside the shell's.
    with contextlib.suppress(ValueError):
        value = tomllib.loads(f"value = {text}")["value"]
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return dict(value)


def load_recipe(name: str, overrides: Sequence[str] = (), **replacements: Any) -> Recipe:
    """Load a bundled recipe or a TOML file, then apply KEY=VALUE `overrides` and non-None `replacements`."""
    mapping = _read_recipe(name, Path())
    for replacement in (
        *map(_parse_override, overrides),
        {key: value for key, value in replacements.items() if value is not None},
    ):
        mapping = _merge_mappings(mapping, replacement)
    return serialization.deserialize(Recipe, mapping, f"recipe {name}")
