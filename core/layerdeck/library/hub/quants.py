"""Opens a model on the hub from its headers alone, or from its downloaded copy."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from layerdeck.base.errors import InputError
from layerdeck.base.units import KIB
from layerdeck.base.web import Patience, UnreachableError
from layerdeck.library.hub import names
from layerdeck.library.hub.cache import downloaded_files
from layerdeck.library.hub.client import BRIEF, HubFile, OfflineError, list_files, read_range
from layerdeck.library.hub.names import Address
from layerdeck.model.gguf import ByteSource, Header, read_header
from layerdeck.model.model import Model
from layerdeck.model.shards import join_headers, open_file

_SMALLEST_READ = 256 * KIB  # A round trip takes longer than this many bytes do.
_PARALLEL_READS = 8


class Quant(NamedTuple):
    address: Address
    files: tuple[HubFile, ...]

    @property
    def label(self) -> str:
        return self.address.wanted

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def _quant(repository: str, files: Mapping[str, HubFile], first: str) -> Quant:
    shards = names.shard_paths(first)
    if missing := [shard for shard in shards if shard not in files]:
        raise InputError(f"Shard {missing[0]} is missing from {repository}.")
    address = names.address_of(repository, list(files), first)
    return Quant(address, tuple(files[shard] for shard in shards))


class Listing(NamedTuple):
    quants: list[Quant]  # the complete models, smallest first
    meant: Quant | None  # the one that the address stands for


def list_quants(address: Address) -> Listing:
    files = list_files(address.repository)
    quants = {
        first: _quant(address.repository, files, first)
        for first in names.first_shards(files)
        if files.keys() >= set(names.shard_paths(first))
    }
    if not quants:
        raise InputError(f"{address.repository} has no GGUF model.")
    meant = names.choose(list(files), address.wanted)
    return Listing(sorted(quants.values(), key=lambda quant: quant.size), quants.get(meant or ""))


def find_quant(address: Address, patience: Patience = BRIEF) -> Quant:
    files = list_files(address.repository, patience)
    if first := names.choose(list(files), address.wanted):
        return _quant(address.repository, files, first)
    if offered := dict.fromkeys(map(names.quant_of, names.first_shards(files))):
        raise InputError(
            f"{address.repository} has no {address.wanted}; it has {', '.join(offered)}."
        )
    raise InputError(f"{address.repository} has no GGUF model.")


def _remote_header(file: HubFile) -> Header:
    return read_header(ByteSource(file.path, file.size, partial(read_range, file), _SMALLEST_READ))


def _open_copy(address: Address, path: Path) -> Model:
    # The hub's address stays the source, so that plans also open on a machine without the copy.
    return open_file(path).renamed(source=str(address))


def open_quant(quant: Quant) -> Model:
    paths = [file.path for file in quant.files]
    if copy := downloaded_files(quant.address.repository).get(paths[0]):
        return _open_copy(quant.address, copy)
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        headers = dict(zip(paths, pool.map(_remote_header, quant.files), strict=True))
    header = join_headers(paths, headers.__getitem__)
    return Model(str(quant.address), paths[0].rpartition("/")[2], names.name_of(paths[0]), header)


def open_hub_model(source: str) -> Model:
    address = names.parse_address(source)
    here = downloaded_files(address.repository)
    copy = names.choose(list(here), address.wanted)
    # A looser name may mean a file that is not downloaded, which only the hub can tell.
    if copy and address.wanted.upper() in (copy.upper(), names.quant_of(copy)):
        return _open_copy(address, here[copy])
    try:
        return open_quant(find_quant(address))
    except (UnreachableError, OfflineError):
        if copy is None:
            raise
        return _open_copy(Address(address.repository, copy), here[copy])
