"""Keeping model/, its folder in models/ and the published copy the same as the kept model."""

import json
import logging
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from posixpath import basename, dirname

from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError
from vocoderlib.model_io.decisions import (
    KeptModel,
    Releases,
    lost_model_error,
    read_published,
    read_releases,
    sha256_of,
    sound_weights,
)
from vocoderlib.outputs import legacy
from vocoderlib.outputs.reserved import is_workdir, list_reserving_roots
from vocoderlib.outputs.sidecar import compute_checksum
from vocoderlib.outputs.writer import OnConflict, OutputWriter, raise_conflicts
from vocoderlib.release.published_settings import remove_plugin_options
from vocoderlib.utils.files import write_json
from vocoderlib.utils.locations import exists, forget_remote_state, is_transient, is_url, reaching, signature
from vocoderlib.utils.watched_file import WatchedFile
from vocoderlib.workdir import MODEL_FILES, WEIGHTS, Workdir

log = logging.getLogger(__name__)
_WEIGHTS_HEAD_BYTES = 2**17  # the header, and the first tensors


def _files_at(folder: str) -> list[str]:
    return [f"{folder.rstrip('/')}/{name}" for name in MODEL_FILES]


def _create_writer(
    workdir: Workdir, releases: Releases, directory: str | Path, on_conflict: OnConflict
) -> OutputWriter:
    """Return the writer of a copy of the kept model. It may replace any model that this work directory has exported."""
    names_by_identity = {decision.identity: decision.name for decision in releases.decisions}

    def adopt(location: str) -> legacy.Inputs:
        identity = _read_identity(f"{directory}/config.json") or ""
        own_copy = workdir.models / names_by_identity.get(identity, "") / basename(location)
        is_own_copy = own_copy.is_file() and compute_checksum(own_copy) == compute_checksum(location)
        if not is_own_copy and legacy.adopt_export(location) is None:
            return None
        is_in_workdir = Path(directory).is_relative_to(workdir.root)
        return () if is_in_workdir and not identity else [identity]

    is_corrupt = partial(_is_corrupt_copy, workdir, releases.kept)
    identities = () if _is_published_by_original(workdir, str(directory)) else names_by_identity
    return OutputWriter(directory, "model", identities, on_conflict, adopt, is_corrupt)


def _is_published_by_original(workdir: Workdir, directory: str) -> bool:
    """Whether `workdir` is a copy of a work directory that still exists, and that published to `directory`."""
    published = read_published(workdir)
    original = published.get("workdir", workdir.root)
    return published.get("to") == directory and is_workdir(original) and not workdir.root.samefile(original)


def _read_identity(location: str) -> str | None:
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError), WatchedFile(location) as file:
        return str(json.load(file)["identity"])
    return None


def _is_corrupt_copy(workdir: Workdir, kept: KeptModel | None, location: str) -> bool:
    """Whether the file is the kept model's but truncated, or is weights that are damaged and not another model's."""
    if not kept:
        return False
    with WatchedFile(location) as file:
        if (name := basename(location)) != WEIGHTS:
            text = kept.texts.get(name, "").encode()
            return text.startswith(file.read(len(text) + 1))
        head = file.read(_WEIGHTS_HEAD_BYTES)
    if head[8:10] != b'{"':  # a safetensors file has its JSON header there
        return _read_identity(f"{dirname(location)}/config.json") == kept.identity
    if not (weights := sound_weights(workdir, kept)):
        return False
    with weights.open("rb") as file:
        return file.read(len(head)) == head


def _check_target(workdir: Workdir, folder: str, force: bool) -> OutputWriter:
    forget_remote_state()
    if bucket := re.match(r"(s3|gs|gcs)://[^/]+", folder):
        with suppress(PermissionError):  # access may be to a prefix alone
            if not exists(bucket[0]):
                raise ConfigError(f"There is no bucket {bucket[0]}. Make it, or change `publish_to`.")
    writer = _create_writer(workdir, read_releases(workdir), folder, "replace" if force else "refuse")
    writer.validate(MODEL_FILES, remedy="Move that away, set `publish_to` to another folder")
    return writer


def check_publishable(workdir: Workdir, config: Config, force: bool) -> None:
    """Before any work, refuse a model/ or a `publish_to` that cannot be written without a loss."""
    if not force:
        writer = _create_writer(workdir, read_releases(workdir), workdir.model, "refuse")
        raise_conflicts(writer.find_conflicts(MODEL_FILES), "Move that away")
    if not config.publish_to:
        return
    config_path = os.path.realpath(f"{config.publish_to}/config.json")
    if not is_url(config.publish_to) and os.path.realpath(workdir.root) in list_reserving_roots(config_path):
        raise ConfigError(f"`publish_to` is {config.publish_to}, where the run keeps its own files. Choose another.")
    if not _is_unchanged_since_publishing(workdir, config.publish_to):
        try:
            _check_target(workdir, config.publish_to, force)
        except OSError as error:
            if not is_transient(error):  # an outage need not hold up training: publishing looks again
                raise


def _is_unchanged_since_publishing(workdir: Workdir, folder: str) -> bool:
    """By the files' signatures, which avoids downloading them."""
    if _is_published_by_original(workdir, folder):
        return False
    published = read_published(workdir)
    with suppress(OSError):
        forget_remote_state()
        return published.get("to") == folder and published.get("signatures") == _signatures(folder)
    return False


def _holds(folder: Path, kept: KeptModel) -> bool:
    for name, text in kept.texts.items():
        if not (folder / name).is_file() or (folder / name).read_bytes() != text.encode():
            return False
    return (folder / WEIGHTS).is_file() and sha256_of(folder / WEIGHTS) == kept.sha256


def _downloaded(location: str, target: Path) -> Path | None:
    if not exists(location):
        return None
    with reaching(location) as fs:
        fs.get_file(location, str(target))
    return target


def _recovered_weights(workdir: Workdir, releases: Releases, kept: KeptModel, scratch: Path) -> Path | None:
    """From the published copy, or else from the model's checkpoint."""
    if releases.published_to:
        forget_remote_state()
        copy = _downloaded(_files_at(releases.published_to)[0], scratch / "published")
        if copy and sha256_of(copy) == kept.sha256:
            return copy
    from vocoderlib.inference.model import load
    from vocoderlib.model_io.sources import is_checkpoint_of
    from vocoderlib.release.export import write_export

    checkpoint = workdir.checkpoint(kept.step)
    if not is_checkpoint_of(kept, checkpoint):
        return None
    (scratch / "exported").mkdir()
    write_export(load(checkpoint), "safetensors", scratch / "exported")
    weights = scratch / "exported" / WEIGHTS
    if (checksum := sha256_of(weights)) != kept.sha256:  # folding weight norm rounds differently by machine
        description = json.dumps(json.loads(kept.texts["config.json"]) | {"sha256": checksum}, indent=1)
        releases.kept = replace(kept, sha256=checksum, texts=kept.texts | {"config.json": description})
        releases.save(workdir)
    return weights


def restore_kept_model(workdir: Workdir) -> None:
    """Write the kept model wherever in the work folder it is missing, damaged or another."""
    releases = read_releases(workdir)
    if not (kept := releases.kept):
        return
    description = json.loads(kept.texts["config.json"])
    if (migrated := remove_plugin_options(description)) != description:
        releases.kept = kept = replace(kept, texts=kept.texts | {"config.json": json.dumps(migrated, indent=1)})
        releases.save(workdir)
    lacking = [folder for folder in (workdir.models / kept.name, workdir.model) if not _holds(folder, kept)]
    if not lacking:
        return
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        weights = sound_weights(workdir, kept) or _recovered_weights(workdir, releases, kept, scratch)
        if not weights:
            raise lost_model_error(workdir, kept)
        assert releases.kept
        for file, text in releases.kept.texts.items():
            (scratch / file).write_bytes(text.encode())
        for folder in lacking:
            sources = {WEIGHTS: weights} | {file: scratch / file for file in kept.texts}
            with _create_writer(workdir, releases, folder, "set_aside") as writer:
                writer.copy_files(sources, dict.fromkeys(sources, (kept.identity,)))
            log.info("Wrote %s to %s.", kept.name, folder)


def _signatures(folder: str) -> list[str | None]:
    return [signature(location)[1] if exists(location) else None for location in _files_at(folder)]


def _is_published(folder: str, kept: KeptModel) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        for name, location in zip(MODEL_FILES, _files_at(folder), strict=True):
            _downloaded(location, Path(scratch, name))
        return _holds(Path(scratch), kept)


def publish(workdir: Workdir, force: bool = False) -> None:
    """Make `publish_to` hold the kept model. While the files there are unchanged, they are not read."""
    restore_kept_model(workdir)
    releases = read_releases(workdir)
    kept = releases.kept
    folder = workdir.config().publish_to
    if not (folder and kept):
        return
    forget_remote_state()
    mark = {"to": folder, "identity": kept.identity, "sha256": kept.sha256, "workdir": str(workdir.root)}
    earlier = read_published(workdir)
    if earlier != mark | {"signatures": _signatures(folder)}:
        is_new = earlier.get("identity") not in (None, kept.identity)
        if is_new or not _is_published(folder, kept):
            sources = {name: workdir.model / name for name in (WEIGHTS, *kept.texts)}
            with _check_target(workdir, folder, force) as writer:
                writer.copy_files(sources, dict.fromkeys(sources, (kept.identity,)))
            was_lost = not is_new and earlier.get("to") == folder
            log.info("Restored the copy at %s." if was_lost else "Published it to %s.", folder)
            forget_remote_state()
        write_json(workdir.published_file, mark | {"signatures": _signatures(folder)})
    releases.published_to = folder
    releases.save(workdir)
