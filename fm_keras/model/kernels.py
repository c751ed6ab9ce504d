"""What a model declares if the compiled solver can train it: the shape of its vectors, and its defaults."""

from collections.abc import Mapping, Sequence
from typing import Any

from fm_keras.core.errors import InputError
from fm_keras.features.encoders.base import Encoder

FieldGroups = Mapping[str, Sequence[str]] | None


class Kernel:
    """What the compiled solver needs to know of a model. This base class is LR, which has no vectors."""

    layer_in_file: str | None = None  # what Keras calls the layer of the vectors in a `.keras` file
    prior_per_field = 1.0
    averaged_rate_factor = 5.0  # weights that are averaged bear longer steps than a builder's
    can_be_sampled = True

    def groups(self, encoder: Encoder, arguments: Mapping[str, Any]) -> list[int] | None:
        """The field that each of the encoder's counts as, if the model knows fields."""
        return None

    def vector_shape(self, encoder: Encoder, arguments: Mapping[str, Any]) -> tuple[int, ...]:
        """The shape of one feature's vectors."""
        return (0,)

    def usual_factors(self, encoder: Encoder, arguments: Mapping[str, Any]) -> int:
        """The length of each member's vectors in automatic training."""
        return 0


class FMKernel(Kernel):
    """FM, with one vector for each feature."""

    layer_in_file = "cross_layer"

    def vector_shape(self, encoder: Encoder, arguments: Mapping[str, Any]) -> tuple[int, ...]:
        return (arguments["factors"],)

    def usual_factors(self, encoder: Encoder, arguments: Mapping[str, Any]) -> int:
        return 64


class FFMKernel(Kernel):
    """FFM, in which each feature has a vector for each group of fields."""

    layer_in_file = "field_aware_cross_layer"
    prior_per_field = 0.25  # each of its vectors meets only one field
    averaged_rate_factor = 2.0
    can_be_sampled = False

    def groups(self, encoder: Encoder, arguments: Mapping[str, Any]) -> list[int]:
        return group_numbers(encoder.field_names, arguments["field_groups"])

    def vector_shape(self, encoder: Encoder, arguments: Mapping[str, Any]) -> tuple[int, ...]:
        return (max(self.groups(encoder, arguments)) + 1, arguments["factors"])

    def usual_factors(self, encoder: Encoder, arguments: Mapping[str, Any]) -> int:
        """The length of each member's vectors, which with few fields can be more than libffm's 4."""
        n_groups, _ = self.vector_shape(encoder, arguments)
        return next((k for k in (64, 32, 16, 8) if k * n_groups <= 256), 4)


def group_numbers(fields: list[str], field_groups: FieldGroups) -> list[int]:
    """The group of each field, numbered in order of appearance. A field in no group is one by itself."""
    leaders: dict[str, str] = {}  # for each field in a group, that group's first field
    for members in (field_groups or {}).values():
        for member in members:
            if member not in fields or member in leaders:
                raise InputError(f"field_groups names {member!r} twice, or it is not one of: {', '.join(fields)}")
            leaders[member] = next(iter(members))
    numbers: dict[str, int] = {}
    return [numbers.setdefault(leaders.get(field, field), len(numbers)) for field in fields]
