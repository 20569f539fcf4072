"""Datasets on the Hugging Face hub: `hf:OWNER/NAME[@REVISION][:[CONFIG/]SPLIT]`."""

import hashlib
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from huggingface_hub import HfApi, constants, errors, try_to_load_from_cache
from huggingface_hub.utils import silent_tqdm  # type: ignore[attr-defined]

from runner.core.errors import InputError, StorageError
from runner.core.files import write_file
from runner.core.textfiles import printable, too_large
from runner.datasets.rows import MAX_FILE_BYTES, listed, shown

_ADDRESS = re.compile(r"hf:([\w.-]+/[\w.-]+)(?:@([^:\s]+))?(?::(?:([^:/]+)/)?([^:/]+))?")
# In order of preference, where a repository holds the same rows in several formats.
_FORMATS = ("parquet", "arrow", "jsonl", "ndjson", "json", "csv", "tsv", "xlsx")
_NOT_DATA = re.compile(r"(^|/)(\.|(dataset_infos?|dataset_dict|state|config|croissant)\.json$)")
_SPLIT_WORDS = {
    "test": {"test", "testing", "eval", "evaluation"},
    "validation": {"validation", "valid", "val", "dev"},
    "train": {"train", "training"},
}
_SHARD = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
_TIMEOUT = 30.0

Splits = dict[str, list[str]]
Fetched = tuple[str, dict[str, str]]  # the commit, and where each file is cached


class _Address(NamedTuple):
    repository: str
    revision: str | None
    config: str | None
    split: str | None


class _Listing(msgspec.Struct):
    """What the hub says of a commit. This is cached, and not the choice of files, whose rules may change."""

    commit: str
    files: list[str]
    configs: Any  # from the dataset card

    def of_split(self, address: _Address, name: str) -> list[str]:
        return _choose(_splits(self.files, self.configs, address.config, name), address.split, name)


def fetch(source: str) -> tuple[str, dict[str, str], list[str]]:
    """The commit, the split's files in the hub's local cache under the names for messages, and warnings."""
    parts = _ADDRESS.fullmatch(source)
    if parts is None:
        raise InputError(f"dataset {shown(source)} should look like hf:OWNER/NAME[@REVISION][:SPLIT]")
    address, name, warnings = _Address(*parts.groups()), f"dataset {source}", []
    # A commit never changes, so there is nothing to ask the hub about one that is cached.
    found = _recall(address, name) if re.fullmatch("[0-9a-f]{40}", address.revision or "") else None
    try:
        found = found or _ask(address, name)
    except InputError:
        raise
    except Exception as error:  # the library lets out its HTTP client's errors, and a card may hold anything
        refused = isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404)
        if refused or not (found := _recall(address, name)):
            raise InputError(f"{name}: {_explain(error)}") from None
        warnings.append(f"{name}: the hub was not reached, so the cached commit {found[0][:12]} is used")
    commit, paths = found
    return commit, {f"{source} ({printable(file)})": path for file, path in paths.items()}, warnings


def _ask(address: _Address, name: str) -> Fetched:
    api = HfApi()
    info = api.dataset_info(
        address.repository, revision=address.revision, files_metadata=True, timeout=_TIMEOUT
    )
    if not info.sha:
        raise InputError(f"{name}: the hub named no commit for it")
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    declared = info.card_data.get("configs") if info.card_data else None
    listing = _Listing(info.sha, sorted(sizes), declared)
    files = listing.of_split(address, name)
    if sum(sizes[file] for file in files) > MAX_FILE_BYTES:
        raise too_large(name, MAX_FILE_BYTES)
    paths = {file: _download(api, address.repository, info.sha, file) for file in files}
    # The hub's cache keeps files, but nothing to tell a split by.
    with suppress(OSError, StorageError):
        for each in (address, address._replace(revision=info.sha)):
            write_file(_listing_path(each), [msgspec.json.encode(listing)])
    return info.sha, paths


def _listing_path(address: _Address) -> Path:
    digest = hashlib.sha256(msgspec.json.encode(list(address))).hexdigest()
    return Path(
        constants.HF_HUB_CACHE, f"datasets--{address.repository.replace('/', '--')}", f".aimo-{digest}"
    )


def _recall(address: _Address, name: str) -> Fetched | None:
    """What an earlier `_ask` found, if all of it is still cached."""
    try:
        listing = msgspec.json.decode(_listing_path(address).read_bytes(), type=_Listing)
    except (OSError, msgspec.DecodeError):
        return None
    commit, files = listing.commit, listing.of_split(address, name)
    cached = partial(try_to_load_from_cache, address.repository, revision=commit, repo_type="dataset")
    paths = {file: path for file in files if isinstance(path := cached(file), str)}
    return (commit, paths) if len(paths) == len(files) else None


def _download(api: HfApi, repository: str, commit: str, file: str) -> str:
    quiet: Any = silent_tqdm
    return str(api.hf_hub_download(repository, file, repo_type="dataset", revision=commit, tqdm_class=quiet))


def _explain(error: Exception) -> str:
    """The cause and its remedy. The library's own message may quote a token or a signed address."""
    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms on the hub, and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the hub has no such revision; check the part after @"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the hub has no such dataset; check the name, and set HF_TOKEN if it is private"
    if isinstance(error, errors.HfHubHTTPError):
        return (
            f"the hub answered HTTP {error.response.status_code}; check the name and HF_TOKEN, or try later"
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, and it is not cached; unset that, or name a local file"
    if isinstance(error, OSError) and error.filename:
        return f"cannot write the hub's cache at {error.filename} ({error.strerror}); set HF_HOME"
    return f"no usable reply from the hub ({type(error).__name__}); check the network and HF_ENDPOINT"


def _format(file: str) -> str:
    return file.lower().removesuffix(".gz").rpartition(".")[2]


def _splits(files: list[str], declared: Any, config: str | None, name: str) -> Splits:
    """Each split's files: as the dataset card declares them, or else as their names suggest."""
    data = [file for file in files if _format(file) in _FORMATS and not _NOT_DATA.search(file)]
    if isinstance(declared, list) and declared and all(isinstance(entry, dict) for entry in declared):
        entry = _choose_config(declared, config, name)
        folder = f"{entry['data_dir'].strip('/')}/" if isinstance(entry.get("data_dir"), str) else ""
        if patterns := entry.get("data_files"):
            return _declared_splits(patterns, data, folder)
    else:
        folder = f"{config}/" if config else ""
    return _implied_splits([file for file in data if file.startswith(folder)])


def _choose_config(declared: list[dict[str, Any]], config: str | None, name: str) -> dict[str, Any]:
    entries = {str(entry.get("config_name", "default")): entry for entry in declared}
    marked = [label for label, entry in entries.items() if entry.get("default") or len(entries) == 1]
    for label in [config] if config else [*marked, "default", "main"]:
        if label in entries:
            return entries[label]
    raise InputError(f"{name}: its configurations are {listed(entries)}; name one, as in :CONFIG/SPLIT")


def _declared_splits(declared: Any, files: list[str], folder: str) -> Splits:
    splits: Splits = {}
    for item in declared if isinstance(declared, list) else [declared]:
        split, paths = (item["split"], item["path"]) if isinstance(item, dict) else ("train", item)
        listed_paths = [paths] if isinstance(paths, str) else paths
        patterns = [(folder + path.removeprefix("./")).split("/") for path in listed_paths]
        members = (file for file in files if any(_matches(file.split("/"), each) for each in patterns))
        splits.setdefault(str(split), []).extend(members)
    return splits


def _matches(path: list[str], pattern: list[str]) -> bool:
    """Whether a glob matches a path, both split at their slashes. Only ** crosses folders."""
    if pattern[:1] == ["**"]:
        rest = list(dropwhile(lambda part: part == "**", pattern))
        return any(_matches(path[skipped:], rest) for skipped in range(len(path) + 1))
    if not (path and pattern):
        return path == pattern
    if len(pattern) == 1 and "**" in pattern[0]:  # as in data/train**, which older cards have
        return fnmatchcase("/".join(path), pattern[0])
    return fnmatchcase(path[0], pattern[0]) and _matches(path[1:], pattern[1:])


def _implied_splits(files: list[str]) -> Splits:
    splits: Splits = {}
    for file in files:
        splits.setdefault(_implied_split(file), []).append(file)
    if list(splits) == [""]:  # the hub calls a lone, unnamed split "train"
        splits = {"train": splits[""]}
    unnamed = splits.pop("", [])
    # Beside training data, any other file may be the one to test on, so the user has to choose.
    for file in [] if "test" in splits else unnamed:
        splits.setdefault(file.rpartition("/")[2].partition(".")[0], []).append(file)
    for split, members in splits.items():
        preferred = min(map(_format, members), key=_FORMATS.index)
        splits[split] = [file for file in members if _format(file) == preferred]
    return splits


def _implied_split(file: str) -> str:
    if (shard := _SHARD.search(file)) and shard[1] != "data":
        return shard[1]
    # As in `datasets`, a folder's name counts before the file's.
    for part in file.lower().rpartition("/")[::2]:
        words = set(re.split(r"[^a-z]+", part))
        for split, names in _SPLIT_WORDS.items():
            if words & names:
                return split
    return ""


def _choose(splits: Splits, split: str | None, name: str) -> list[str]:
    filled = {label: files for label, files in splits.items() if files}
    if not filled:
        raise InputError(f"{name} has no data files in a format that can be read: {', '.join(_FORMATS)}")
    split = split or (next(iter(filled)) if len(filled) == 1 else "test")
    if split not in filled:
        raise InputError(f"{name} has no split {shown(split)}; name one of {listed(filled)} after a colon")
    return filled[split]
