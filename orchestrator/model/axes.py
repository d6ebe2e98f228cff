"""A recipe's own axes, and what they make of a variant, a local label and an index folder."""

import re
from collections.abc import Iterable, Sequence

from packaging.version import Version

from orchestrator.model.accelerator import Variant
from orchestrator.model.base import Value
from orchestrator.model.target import Target


class AxisValue(Value):
    """A job's value on one axis. Without `label` it shows in the job's id alone."""

    name: str
    value: str
    label: bool = True

    @property
    def part(self) -> str:
        """How a variant spells it: `accelerate`, `torch2.8`."""
        text = self.name * self.value[0].isdigit() + self.value
        # A local version would lose its zeros anyway, and must equal the index folder's name.
        return str(Version(f"0+{'.'.join(re.findall('[A-Za-z0-9]+', text))}").local)


def joined(accelerator: Variant, axes: Iterable[AxisValue]) -> Variant:
    """The variant of an accelerator and these values: `cu130.torch2.8`."""
    return Variant(".".join([accelerator.name, *(axis.part for axis in axes)]))


def without(target: Target, axes: Sequence[AxisValue]) -> Target:
    """The target that has these axes, as it would be without them."""
    name = target.variant.name.removesuffix("".join(f".{axis.part}" for axis in axes))
    return Target(target.python, target.platform, Variant(name))


def label_of(target: Target, axes: Sequence[AxisValue], accelerated: bool) -> Variant | None:
    """The variant that names a job's local label and index folder; None if it has neither."""
    shown = [axis for axis in axes if axis.label]
    return joined(without(target, axes).variant, shown) if accelerated or shown else None
