"""Feature-based distillation (thesis §3.5), between networks that may differ in width, depth and resolution."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedenoise_runtime.errors import Error


def _find_teacher_index(index: int, student: Sequence[Tensor], teacher: Sequence[Tensor]) -> int:
    """Return the index of the teacher's map of the nearest resolution, in the same half (encoder or decoder)."""
    is_decoder = index > len(student) // 2
    candidates = range(len(teacher) // 2, len(teacher)) if is_decoder else range(len(teacher) // 2 + 1)
    return min(candidates, key=lambda other: abs(teacher[other].shape[2] - student[index].shape[2]))


class FeatureLoss(nn.Module):
    """`student` and `teacher` are one example of each network's feature maps."""

    def __init__(self, student: Sequence[Tensor], teacher: Sequence[Tensor], weights: Sequence[float]) -> None:
        super().__init__()
        if weights and len(weights) != len(student):
            raise Error(f"feature_weights needs {len(student)} numbers, one for each of the student's feature maps")
        self.weights = tuple(weights) or (1.0,) * len(student)
        self.teacher_indices = [_find_teacher_index(index, student, teacher) for index in range(len(student))]
        has_equal_shapes = [student_map.shape for student_map in student] == [
            teacher_map.shape for teacher_map in teacher
        ]
        self.adapters = nn.ModuleList(
            nn.Identity() if has_equal_shapes else nn.Conv2d(student_map.shape[1], teacher[teacher_index].shape[1], 1)
            for student_map, teacher_index in zip(student, self.teacher_indices, strict=True)
        )

    def forward(self, student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
        terms = []
        for weight, adapter, student_map, teacher_index in zip(
            self.weights, self.adapters, student, self.teacher_indices, strict=True
        ):
            adapted, teacher_map = adapter(student_map.float()), teacher[teacher_index].float()
            if adapted.shape != teacher_map.shape:
                adapted = functional.interpolate(adapted, teacher_map.shape[2:], mode="bilinear")
            terms.append(weight * functional.l1_loss(adapted, teacher_map))
        return torch.stack(terms).sum()
