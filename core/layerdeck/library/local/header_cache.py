"""Remembers what each header said, for as long as its files keep their size and time."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from layerdeck.base.errors import InputError
from layerdeck.base.files import cache_dir, make_folder, write_atomically
from layerdeck.base.version import VERSION
from layerdeck.library.local.entries import Facts, facts_of
from layerdeck.library.local.finding import Found
from layerdeck.library.local.moved import read_json_object
from layerdeck.model.gguf import CutShortError
from layerdeck.model.shards import UnreadableError, open_file

# A record with other fields, such as one from an older release, is ignored and read again.
_TYPES = [type(value) for value in Facts()]


class HeaderCache:
    def __init__(self) -> None:
        self._path = cache_dir() / "library.json"
        records = read_json_object(self._path).get(VERSION)
        self._records = records if isinstance(records, dict) else {}
        self._changed = False
        self._asked: set[str] = set()

    def facts(self, found: Found, statuses: Sequence[os.stat_result]) -> Facts:
        key = str(found.files[0])
        self._asked.add(key)
        # The mode is there so that a file is tried again once it has been made readable.
        stamp = [found.name, *([s.st_size, s.st_mtime_ns, s.st_mode] for s in statuses)]
        match self._records.get(key):
            case [known, list(values)] if known == stamp and list(map(type, values)) == _TYPES:
                return Facts(*values)
        try:
            facts = facts_of(open_file(key, found.name))
        except UnreadableError as error:
            # The drive may recover while the file stays the same, so this is not remembered.
            return Facts(problem=str(error))
        except InputError as error:
            facts = Facts(problem=str(error), cut_short=isinstance(error, CutShortError))
        self._records[key], self._changed = [stamp, list(facts)], True
        return facts

    def drop_unseen(self, absent_folders: Sequence[Path]) -> None:
        """Forget files that have gone, except those on a drive that may come back."""
        for key in self._records.keys() - self._asked:
            if not any(map(Path(key).is_relative_to, absent_folders)):
                del self._records[key]
                self._changed = True

    def save(self) -> None:
        if self._changed:
            with suppress(InputError):  # A full disk only makes the next scan slower.
                make_folder(self._path.parent)
                write_atomically(self._path, json.dumps({VERSION: self._records}))
            self._changed = False
