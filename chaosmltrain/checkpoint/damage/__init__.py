"""Damage one file of a checkpoint, and put it back."""

from typing import Protocol

from chaosmltrain.activity.access import Access
from chaosmltrain.checkpoint.damage.harm import Damage


class Hands(Protocol):
    """The changes to one file. None of them touches what the trainer has written in its place."""

    def keep_copy(self) -> str:
        """Copy the file and verify the copy. Returns their CRC32C."""

    def inflict(self) -> None: ...

    def is_damaged(self) -> bool:
        """Does the file exist, and hold what `inflict` or an interrupted `restore` left?"""

    def restore(self) -> bool:
        """False if the trainer wrote the file first."""

    def clear_away(self) -> None:
        """Remove the copy."""


def hands_for(damage: Damage, access: Access) -> Hands:
    if damage.file.startswith("gs://"):
        from chaosmltrain.checkpoint.damage.bucket import BucketHands

        return BucketHands(damage, access)
    from chaosmltrain.checkpoint.damage.local import LocalHands

    return LocalHands(damage)
