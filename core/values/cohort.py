"""Training examples, split by patient."""

from collections.abc import Callable, Sequence
from typing import Any

from attrs import frozen

from steadybeam.core.values.anatomy import Example

SPLITS = ("training", "validation", "test")


def split_of(number: int) -> str:
    """The split of the nth patient to join. One in ten each validates and tests, and a small cohort has both."""
    return {1: "validation", 4: "test"}.get(number % 10, "training")


@frozen(eq=False)
class Lazy[Item](Sequence[Item]):
    """Makes each item when it is asked for, and keeps none."""

    make: Callable[[Any], Item]
    sources: Sequence[Any]

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.sources[index]
        return Lazy(self.make, chosen) if isinstance(index, slice) else self.make(chosen)


@frozen(eq=False)
class Cohort:
    training: Sequence[Example]
    validation: Sequence[Example] = ()
    test: Sequence[Example] = ()
    fingerprint: str = ""  # tells a stored cohort from any other
    preset: str = ""  # the site's, if its examples hold the whole irradiated region
