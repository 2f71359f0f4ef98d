"""Moves a model to the trash, unless another app keeps it."""

from send2trash import send2trash

from layerdeck.base.errors import InputError, os_reason
from layerdeck.library.local.entries import Entry
from layerdeck.library.local.places import store_owner


def check_trashable(entry: Entry) -> None:
    if owner := entry.app or next(filter(None, map(store_owner, entry.files)), ""):
        raise InputError(f"{entry.name} is in the store of {owner}, so remove it there.")


def move_to_trash(entry: Entry) -> None:
    """All its shards. The projector stays, since other quants may share it."""
    check_trashable(entry)
    for path in entry.files:
        try:
            send2trash(path)
        except OSError as error:
            raise InputError(f"Can't move {path} to the trash: {os_reason(error)}.") from None
