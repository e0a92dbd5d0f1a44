"""A state machine drives a work folder through what a month can bring. `make test-slow` runs it for longer."""

import errno
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from functools import cache, partial
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, event, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import (
    RATE,
    STATE_FILES,
    VOCODER,
    background,
    manifest,
    snapshot,
    sound,
    untrained,
    wait_for,
    write,
    write_config,
)

import vocoderlib
from vocoderlib.errors import ConfigError, CorpusChangedError, VocoderError
from vocoderlib.inference.files import decode_files, synthesize_files
from vocoderlib.inference.tokenizing import encode_files
from vocoderlib.launch import attempts
from vocoderlib.release.export import export
from vocoderlib.utils.files import read_json
from vocoderlib.workdir import MODEL_FILES, Workdir

USERS_FILES = [
    "run/notes.txt", "run/dataset/shards/000000.tar", "run/dataset/clips-mine.txt", "run/manifests/extra/notes.txt",
    "run/manifests/vctk/train_manifest.json", "run/checkpoints/mine.ckpt", "run/model/LICENSE", "site/LICENSE",
]  # fmt: skip
PARTS = ["run/dataset", "run/store", "run/manifests", "run/checkpoints", "run/checkpoints/*.ckpt", "run/*.json"]
PARTS += ["run/*.csv", "run/samples", "run/model", "run/models", "site", "site/model.safetensors"]
CORPORA = st.sampled_from(["many", "extra"])
KILLS = st.integers(0, 12)  # 0 is no kill
RUINOUS = {"model": {"preset": "tiny", "optimizer": {"lr": 3}}}
CHANGES = [
    {"seed": 1},
    {"split": {"seed": 1}},
    RUINOUS,
    {"model": "tiny"},
    {"audio": {"min_duration": 0.45}},
    {"audio": {}},
]
EDITS = {
    "quieter": lambda audio, new: audio * np.array([[0.5], [1]]),
    "end cut": lambda audio, new: audio[:, : audio.shape[1] * 19 // 20],
    "much cut": lambda audio, new: audio[:, : audio.shape[1] * 2 // 3],
    "start cut": lambda audio, new: audio[:, audio.shape[1] // 20 :],
    "appended": lambda audio, new: np.concatenate([audio, new], 1),
    "prepended": lambda audio, new: np.concatenate([new, audio], 1),
}
# What a module other than the output writer may replace or delete, by its path from a state machine's directory.
PRIVATE_STATE = re.compile(
    r"(run|second)/((dataset|records|store|logs)/.*|status\.json|report\.html|metrics\.csv|bad_steps\.jsonl|\.\w+\.lock"
    r"|checkpoints/(latest|origin)\.json|models/((releases|published)|[^/]+/decision)\.json)"
    r"|.*/\.vocoderlib-encoding(/.*)?|(.*/)?\.[^/]+\.partial"
)


class WriteAudit:
    """Records each file below `root` that the product replaces or deletes without going through the output writer."""

    def __init__(self):
        self.root, self.violations = None, []
        sys.addaudithook(self.observe)

    def observe(self, name, arguments):
        is_write = name == "open" and arguments[2] & os.O_TRUNC
        if not (self.root and (is_write or name in ("os.rename", "os.remove", "os.truncate", "shutil.rmtree"))):
            return
        for path in map(str, arguments[: 2 if name == "os.rename" else 1]):
            if path.startswith(f"{self.root}/") and not PRIVATE_STATE.fullmatch(os.path.relpath(path, self.root)):
                modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())]
                modules = [module for module in modules if module.startswith("vocoderlib.")]
                if modules and not any(module.startswith("vocoderlib.outputs.") for module in modules):
                    self.violations.append((name, path, modules[0]))


get_audit = cache(WriteAudit)  # an audit hook cannot be removed
get_codec = cache(partial(untrained, "codec-rvq"))


def run_until_killed(command, call_count):
    """Run `command` in a child process, which gets SIGKILL at its `call_count`th rename or sync."""
    if pid := os.fork():
        _, status = os.waitpid(pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, -signal.SIGKILL)
        return
    calls = count(1)

    def call_or_kill(function, *arguments):
        if next(calls) == call_count:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)

    try:
        os.replace, os.fsync = partial(call_or_kill, os.replace), partial(call_or_kill, os.fsync)
        with suppress(ConfigError):
            command()
        os._exit(0)
    finally:
        os._exit(1)


class Unattended(RuleBasedStateMachine):
    """Each step changes something, runs the pipeline to its end, and is then judged.

    Audio is kept as two rows: the samples, and a number for each that stays with it through any edit.
    """

    def __init__(self, flows, parent, environment):
        super().__init__()
        self.environment, self.output_sources = environment, {}
        self.flows, self.folder = flows, Path(tempfile.mkdtemp(dir=parent))
        self.workdir, self.site = Workdir(self.folder / "run"), self.folder / "site"
        get_audit().root = self.folder
        self.audio, self.made, self.users = {}, 0, {}
        self.trained, self.decisions, self.shipped = np.empty(0), [], None
        self.epochs, self.changes, self.corpora = 1, {}, {"many": {"path": "many"}, "one": {"path": "one"}}

    def new_audio(self, seconds):
        self.made += 1
        samples = sound(self.made, seconds)
        return np.stack([samples, self.made * 10**7 + np.arange(len(samples))])

    def save(self, name, audio):
        self.audio[path := self.folder / name] = audio
        self.users[path] = write(path, audio[0], subtype="FLOAT").read_bytes()

    def forget(self, path):
        path.unlink()
        del self.users[path]
        return self.audio.pop(path)

    def add(self, corpus, count):
        for _ in range(count):
            self.save(f"{corpus}/{self.made}.wav", self.new_audio(0.4 + self.made % 3 / 10))

    def many(self):
        return [path for path in self.audio if path.parent.name == "many"]

    def numbers(self, *splits):
        parts = [np.empty(0)]
        for row in (row for name in self.corpora for split in splits for row in manifest(self.workdir, name, split)):
            first = round(row.get("offset", 0) * RATE)
            parts.append(self.audio[Path(row["audio_filepath"])][1, first : first + round(row["duration"] * RATE)])
        return np.concatenate(parts)

    def pipeline(self, *overrides):
        training = {"steps_per_epoch": 8, "max_epochs": self.epochs, "keep_checkpoints": 2, "validation_segments": 2}
        config = write_config(self.folder, corpora=self.corpora, training=training, publish_to="site", **self.changes)
        train = attempts.run_attempt

        def noting_what_is_trained_on(workdir, listener):
            self.trained = np.union1d(self.trained, self.numbers("train"))
            train(workdir, listener)

        with mock.patch.object(attempts, "run_attempt", noting_what_is_trained_on):
            self.flows.pipeline(config, list(overrides))

    def run(self):
        before = snapshot(self.folder, *STATE_FILES, "config.yaml")
        try:
            self.pipeline()
        except CorpusChangedError:
            event("a loss was refused")
            assert before.items() <= snapshot(self.folder).items()
            self.pipeline("checks.max_lost_share=1")
            self.pipeline()

    @initialize()
    def first_run(self):
        self.add("many", 8)
        self.add("extra", 3)
        self.add("unseen", 1)
        self.save("one/long.wav", self.new_audio(6))
        self.run()
        for path in (self.folder / name for name in USERS_FILES):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content := str(path).encode())
            self.users[path] = content

    @rule(count=st.integers(1, 15))
    def add_clips(self, count):
        self.add("many", count)
        self.run()

    @rule(first=st.integers(0, 20), count=st.integers(1, 5))
    def remove_clips(self, first, count):
        for _ in range(min(count, len(self.many()) - 5)):
            self.forget(self.many()[first % len(self.many())])
        self.run()

    @rule(index=st.integers(0, 20), edit=st.sampled_from(sorted(EDITS)), long=st.booleans())
    def edit_a_clip(self, index, edit, long):
        path = self.folder / "one/long.wav" if long else self.many()[index % len(self.many())]
        if (edited := EDITS[edit](self.audio[path], self.new_audio(1))).shape[1] > (2 if long else 0.3) * RATE:
            self.save(path, edited)
        self.run()

    @rule(index=st.integers(0, 20), copy=st.booleans())
    def rename_or_copy_a_clip(self, index, copy):
        path, self.made = self.many()[index % len(self.many())], self.made + 1
        self.save(f"many/moved{self.made}.wav", self.audio[path] if copy else self.forget(path))
        self.run()

    @rule(change=st.sampled_from(CHANGES), more_epochs=st.integers(0, 1), new_clips=st.integers(0, 2))
    def change_settings(self, change, more_epochs, new_clips):
        self.changes, self.epochs = self.changes | change, self.epochs + more_epochs
        self.add("many", new_clips)
        self.run()

    @rule()
    def refresh_at_a_ruinous_rate(self):
        self.add("many", 3)
        usual, self.changes = self.changes, self.changes | RUINOUS
        self.run()
        self.changes = usual
        self.run()

    @rule(corpus=st.sampled_from([("extra", "path"), ("unseen", "val")]))
    def add_or_remove_a_corpus(self, corpus):
        name, role = corpus
        if not self.corpora.pop(name, None):
            self.corpora[name] = {role: name}
        self.run()

    @rule(parts=st.just(["run/records"]) | st.lists(st.sampled_from(PARTS), min_size=1, max_size=4, unique=True))
    def delete_parts(self, parts):
        if {"run/model", "run/models"} <= set(parts):  # one copy of the weights is left
            parts = [part for part in parts if not part.startswith("site")]
        for path in (path for part in parts for path in list(self.folder.glob(part))):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        self.users = {path: content for path, content in self.users.items() if path.exists()}
        self.run()

    @rule(failing=st.integers(0, 45), call=st.sampled_from(["fsync", "replace"]))
    def fail_a_write(self, failing, call):
        """The disk fills up and stays full, or one rename fails."""
        real, calls = getattr(os, call), 0

        def fail(*arguments):
            nonlocal calls
            calls += 1
            if calls > 2 * failing if call == "fsync" else calls == failing + 1:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        self.add("many", 2)
        with mock.patch.object(os, call, fail), suppress(VocoderError):
            self.pipeline()
        self.users_files_are_unchanged()
        assert self.published_checksum() in (self.shipped, read_json(self.workdir.releases_file)["kept"]["sha256"])
        self.run()

    def run_command(self, command, directory, source, kill_at):
        """Return whether `command` ran. A refusal must change nothing, and so must a run on another `source`."""
        before = snapshot(directory)
        if kill_at:
            run_until_killed(command, kill_at)
        after_kill = snapshot(directory)
        try:
            command()
        except ConfigError:
            event("an output was refused")
            assert before and snapshot(directory) == after_kill == before
            return False
        after, sources = snapshot(directory), self.output_sources.setdefault(directory, {})
        for name in sources.keys() | after.keys():
            if sources.setdefault(name, source) != source and name in before:
                assert after[name] == before[name]
        return True

    @rule(corpus=CORPORA, format=st.sampled_from(["npz", "parquet"]), kill_at=KILLS, decode_kill_at=KILLS)
    def encode_and_decode(self, corpus, format, kill_at, decode_kill_at):
        codec, paths = get_codec(), [path for path in self.audio if path.parent.name == corpus]
        for directory in (self.folder / "tokens", Path(tempfile.mkdtemp(dir=self.folder))):
            command = partial(encode_files, codec, [str(self.folder / corpus)], directory, format=format, shard_clips=4)
            if self.run_command(command, directory, corpus, kill_at):
                break
        decoded = Path(tempfile.mkdtemp(dir=self.folder))
        assert self.run_command(
            partial(decode_files, codec, [str(directory)], decoded), decoded, corpus, decode_kill_at
        )
        assert {path.name for path in decoded.glob("*.wav")} == {path.name for path in paths}

    @rule(corpus=CORPORA, kill_at=KILLS)
    def synthesize_into_a_corpus(self, corpus, kill_at):
        directory, model = self.folder / "many/synthesized", vocoderlib.load(self.workdir.root)
        command = partial(synthesize_files, model, [str(self.folder / corpus)], directory)
        self.run_command(command, directory, corpus, kill_at)
        version = self.workdir.dataset_record().version
        self.run()
        assert self.workdir.dataset_record().version == version

    @rule(source=st.sampled_from(["run", "site"]), format=st.sampled_from(["safetensors", "hifigan"]), kill_at=KILLS)
    def export_a_model(self, source, format, kill_at):
        directory, model = self.folder / "exported", vocoderlib.load(self.folder / source)
        if self.run_command(partial(export, model, format, directory), directory, (source, format), kill_at):
            assert len(list(directory.glob("[!.]*"))) == (3 if format == "safetensors" else 2)
            mel = model.mel(sound(0))
            np.testing.assert_allclose(vocoderlib.load(directory)(mel), model(mel), atol=1e-3)

    @precondition(lambda self: self.output_sources)
    @rule(index=st.integers(0, 50))
    def edit_an_output(self, index):
        paths = sorted(path for directory in self.output_sources for path in directory.glob("[!.]*"))
        path = paths[index % len(paths)]
        if path.parent.name != "synthesized":  # there it would become the user's audio, and join the corpus
            path.write_bytes(content := path.read_bytes() + b" ")
            self.users[path] = content

    @rule()
    def run_a_second_work_directory(self):
        """It may not publish over the first. The first time, it is killed as it trains, and then resumes."""
        with pytest.raises(ConfigError, match="publish_to"):
            self.pipeline("workdir=second")
        second, overrides = Workdir(self.folder / "second"), ["workdir=second", "publish_to=second-site", "model=tiny"]
        if not second.root.exists():
            command = [VOCODER, "run", self.folder / "config.yaml", *(f"--set={override}" for override in overrides)]
            with background(*command, env=self.environment, stderr=subprocess.DEVNULL):
                wait_for(second.metrics.exists)
            self.flows.pipeline(self.folder / "config.yaml", overrides)
            assert snapshot(self.folder / "second-site") == snapshot(second.model)

    def teardown(self):
        get_audit().root = None

    @invariant()
    def only_the_writer_touches_the_users_directories(self):
        assert not get_audit().violations

    def published_checksum(self):
        checksum = hashlib.sha256((self.site / "model.safetensors").read_bytes()).hexdigest()
        assert vocoderlib.load(self.site)(np.zeros((80, 9), np.float32)).shape == (9 * 256,)
        assert read_json(self.site / "config.json")["sha256"] == checksum
        return checksum

    @invariant()
    def users_files_are_unchanged(self):
        assert {path: path.read_bytes() for path in self.users} == self.users

    @invariant()
    def the_published_model_is_the_recorded_winner(self):
        decisions, checksum = read_json(self.workdir.releases_file)["decisions"], self.published_checksum()
        assert decisions[: len(self.decisions)] == self.decisions
        new = decisions[len(self.decisions) :]
        assert checksum == self.shipped or any(decision["promoted"] for decision in new)
        for decision in new:
            event("promoted" if decision["promoted"] else "held back")
        winner = [decision for decision in decisions if decision["promoted"]][-1]
        for name in MODEL_FILES:
            copies = (self.site, self.workdir.model, self.workdir.models / winner["name"])
            assert len({(folder / name).read_bytes() for folder in copies}) == 1
        assert read_json(self.site / "config.json")["identity"] == winner["identity"]
        self.decisions, self.shipped = decisions, checksum

    @invariant()
    def no_held_out_audio_has_been_trained_on(self):
        held_out = self.numbers("val", "log")
        assert len(self.trained) and not np.isin(held_out, self.trained).any()

    @invariant()
    def a_rerun_changes_nothing(self):
        before = snapshot(self.folder, *STATE_FILES)
        self.pipeline()
        after = snapshot(self.folder, *STATE_FILES)
        assert not [name for name in before | after if before.get(name) != after.get(name)]


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    ("number", "runs", "steps"), [(0, 3, 9), pytest.param(1, 3, 18, marks=pytest.mark.long)], ids=["short", "long"]
)
def test_a_work_folder_left_alone(tmp_path, flows, server, number, runs, steps):
    number = int(os.environ.get("VOCODER_SEED", number))
    run_state_machine_as_test(
        seed(number)(lambda: Unattended(flows, tmp_path, server.environment)),
        settings=settings(
            max_examples=runs,
            stateful_step_count=steps,
            deadline=None,
            database=None,
            phases=[Phase.generate],  # shrinking would take hours
            suppress_health_check=list(HealthCheck),
        ),
    )
