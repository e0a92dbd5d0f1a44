"""What the released commits stored opens today. Each is installed apart, and makes it all."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
from support import (
    ROOT,
    clip_names_in,
    corpus,
    finding_counts,
    flaky_server,
    jsonl,
    manifest,
    narrow,
    snapshot,
    sound,
    untrained,
    vocoder,
    write,
    write_config,
)

import vocoderlib
from vocoderlib.errors import ConfigError, CorpusChangedError, DataError
from vocoderlib.inference.files import decode_files, synthesize_files
from vocoderlib.inference.tokenizing import encode_files
from vocoderlib.release.export import export
from vocoderlib.store.compaction import compact
from vocoderlib.utils.files import read_json
from vocoderlib.workdir import SPLITS, Workdir

pytestmark = pytest.mark.slow
FORMAT_VERSION_1 = "dcb46ca"
LAST_RELEASE = "907aa4f"


@pytest.fixture(scope="module")
def released(tmp_path_factory, server):
    return install_release(FORMAT_VERSION_1, tmp_path_factory, server)


@pytest.fixture(scope="module")
def last_release(tmp_path_factory, server):
    return install_release(LAST_RELEASE, tmp_path_factory, server)


def install_release(commit, tmp_path_factory, server):
    """Return a function that runs the `vocoder` command of `commit`."""
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["git", "-C", ROOT, "archive", commit, "--prefix=source/", "-o", folder / "a.tar"], check=True)
    shutil.unpack_archive(folder / "a.tar", folder)
    install = ["pip", "install", "-q", "--no-deps", "--target", folder / "site", folder / "source"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    program = "from vocoderlib import cli; assert '/site/' in cli.__file__; cli.main()"

    def run(*arguments):
        environment = server.environment | {"PYTHONPATH": str(folder / "site")}
        subprocess.run([sys.executable, "-P", "-c", program, *map(str, arguments)], env=environment, check=True)

    return run


def same_audio(first, second):
    """To the last bit of 16, which two processes may round otherwise."""
    pairs = [(sf.read(path)[0], sf.read(second / path.name)[0]) for path in first.glob("[!.]*")]
    return pairs and all(then.any() and abs(then - now).max() <= 2**-15 for then, now in pairs)


def test_a_finished_run_opens_stays_finished_and_trains_on(tmp_path, clips, released, flows, server):
    corpora = {"a": {"path": corpus(tmp_path / "a", 25)}, "one": {"path": write(tmp_path / "one.wav", sound(99, 20))}}
    config, workdir = write_config(tmp_path, corpora=corpora, seed=5, publish_to="site"), Workdir(tmp_path / "run")
    released("run", config)
    released("synth", workdir.root, clips, "-o", tmp_path / "then")
    for format in ("safetensors", "hifigan", "onnx"):
        released("export", workdir.root, "--format", format, "-o", tmp_path / format)
    released("check", clips, "--report", tmp_path / "check.html")

    for source in (workdir.root, tmp_path / "site", tmp_path / "safetensors"):
        synthesize_files(vocoderlib.load(source), [str(clips)], tmp_path / "now")
        assert same_audio(tmp_path / "then", tmp_path / "now")
    mel = (model := vocoderlib.load(workdir.root)).mel(sound(0))
    for source in (workdir.checkpoint(10), tmp_path / "hifigan"):  # their weight norm is folded anew
        np.testing.assert_allclose(vocoderlib.load(source)(mel), model(mel), atol=1e-5)
    assert next(vocoderlib.training_batches(workdir.root, 3)).audio.shape == (3, 4096)
    for format in ("safetensors", "hifigan", "onnx"):  # they are known as ours
        export(model, format, tmp_path / format)
    vocoder("check", clips, "--report", tmp_path / "check.html")

    def kept():
        folders = [workdir.model, workdir.manifests, workdir.checkpoints, tmp_path / "site"]
        packs = {path: path.read_bytes() for path in workdir.root.glob("store/*/*.pcm")}
        settings = workdir.config().model_dump(exclude={"checks": {"bandwidth_share"}})  # it has a new default
        return [snapshot(folder) for folder in folders], packs, settings

    before = kept()
    said = vocoder("run", config, env=server.environment).stderr
    assert "0 clips to decode" in said and "Training is finished" in said
    assert kept() == before
    assert (workdir.status()["state"], workdir.status()["dataset_version"]) == ("finished", 1)

    vocoder("run", config, "--set=training.max_epochs=3", env=server.environment)
    published = read_json(tmp_path / "site/config.json")
    assert published["step"] == 15 and list(published["corpora"]) == ["a", "one"]
    assert [(phase["last_step"], "assumed" in phase) for phase in published["history"]] == [(10, True), (15, False)]


def test_copies_pauses_and_files_that_can_now_be_read_leave_a_run_finished(tmp_path, sentences, released, flows):
    for number, audio in enumerate(sentences):
        write(tmp_path / f"a/{number}.wav", np.pad(audio, (0, 40000)))
        write(tmp_path / f"b/{number}.flac", audio / 2)
    tagged = write(tmp_path / "b/tagged.flac", sound(0, 2))
    tagged.write_bytes(tagged.read_bytes() + b"TAG" + bytes(125))
    config = write_config(tmp_path, corpora={"a": {"path": "a"}, "b": {"path": "b"}}, refresh={"steps": 5})
    released("run", config)
    workdir = Workdir(tmp_path / "run")

    def splits():
        return {(name, split): clip_names_in(workdir, name, split) for name in "ab" for split in SPLITS}

    before, model = splits(), snapshot(workdir.model)
    assert "tagged.flac" not in before["b", "train"]
    for _ in range(2):
        flows.pipeline(config)
        assert (snapshot(workdir.model), workdir.status()["step"]) == (model, 10)
        after = splits()
        assert all(after[name, "train"] - {"tagged.flac"} == before[name, "train"] for name in "ab")
        # That release held out clips whose copies it trained on. They are no longer scored.
        trained, held_out = (
            {Path(clip).stem for (_, split), clips in after.items() if split in group for clip in clips}
            for group in (["train"], ["val", "log"])
        )
        assert not trained & held_out and "tagged" in trained | held_out
    assert finding_counts(workdir)["already_trained"] and workdir.dataset_record().corpora["a"]["train"].pause_seconds
    corpus(tmp_path / "a", 6, first=50)  # the first few replace the clips that are no longer scored
    flows.pipeline(config)
    assert workdir.status()["step"] == 15


def test_a_manifest_that_was_misread_leaves_a_run_finished_also_after_a_failed_run(tmp_path, released, flows):
    corpus(tmp_path / "a", 10, seconds=3)
    rows = "".join(f"{number},3.0,a/{number:04d}.wav,0,22050\n" for number in range(10))
    (tmp_path / "train.csv").write_text("ID,duration,wav,start,stop\n" + rows)
    released("run", config := write_config(tmp_path, corpora={"a": {"path": "train.csv"}}, refresh={"steps": 5}))
    workdir = Workdir(tmp_path / "run")
    held_out = clip_names_in(workdir, "a", "val")
    with pytest.raises(DataError, match="'a' would lose"):
        flows.pipeline(config, ["audio.min_bandwidth=20000"])
    flows.pipeline(config, ["checks.quality=true"])
    assert {row["duration"] for row in manifest(workdir, "a", "train")} == {1}
    assert (workdir.status()["step"], clip_names_in(workdir, "a", "val")) == (10, held_out)


def test_clips_that_come_with_an_upgrade_are_trained_on(tmp_path, released, flows):
    corpus(tmp_path / "a", 11)
    rows = [{"path": f"a/{number:04d}.wav"} for number in range(11)]
    corpora = {"a": {"path": jsonl(tmp_path / "m.json", rows[:10])}}
    released("run", config := write_config(tmp_path, corpora=corpora, refresh={"steps": 5}))
    jsonl(tmp_path / "m.json", rows)
    assert Workdir(flows.pipeline(config)).status()["step"] == 15


def test_the_first_run_after_an_upgrade_knows_the_data_and_the_verdicts(tmp_path, released, flows):
    folder, workdir = corpus(tmp_path / "a", 10), Workdir(tmp_path / "run")
    config = write_config(tmp_path, corpora={"a": {"path": "a"}}, refresh={"steps": 20}, publish_to="site")
    released("run", config)
    corpus(folder, 1, first=10)
    released("run", config, "--set=model.optimizer.lr=3")
    shipped = snapshot(tmp_path / "site")
    assert read_json(tmp_path / "site/config.json")["step"] == 10
    shutil.rmtree(workdir.model)
    workdir.checkpoint(10).unlink(missing_ok=True)  # as that release pruned it

    (tmp_path / "away").mkdir()
    for number in range(5):
        shutil.move(folder / f"000{number}.wav", tmp_path / "away")
    with pytest.raises(CorpusChangedError, match="'a' has lost"):
        flows.pipeline(config)
    shutil.copytree(tmp_path / "away", folder, dirs_exist_ok=True)
    flows.pipeline(config, [f"corpora.unseen.val={corpus(tmp_path / 'u', 1, first=50)}"])
    assert workdir.status()["step"] == 30 and snapshot(workdir.model) == snapshot(tmp_path / "site") == shipped

    corpus(folder, 1, first=11)
    flows.pipeline(config)
    assert (read_json(tmp_path / "site/config.json")["step"], workdir.status()["step"]) == (30, 30)


def test_a_damaged_copy_and_a_budget_of_time_survive_the_upgrade(tmp_path, released, flows):
    training, workdir = {"max_minutes": 0.02, "max_epochs": None}, Workdir(tmp_path / "run")
    corpora = {"a": {"path": corpus(tmp_path / "a", 6)}}
    released("run", config := write_config(tmp_path, corpora=corpora, training=training, refresh={"steps": 3}))
    shipped, step = snapshot(workdir.model), workdir.status()["step"]
    os.truncate(next(workdir.models.glob("*/model.safetensors")), 9000)
    shutil.rmtree(workdir.checkpoints)
    flows.pipeline(config)
    assert snapshot(workdir.model) == shipped and (workdir.status()["step"], workdir.checkpoint_steps()) == (step, [])
    corpus(tmp_path / "a", 1, first=6)
    flows.pipeline(config)
    assert workdir.status()["step"] == step + 3


def test_a_secret_that_was_published_is_taken_out(tmp_path, clips, released, flows):
    corpora = {"a": {"path": clips, "remap": {"http://me:hunter2@127.0.0.1:9/": "."}}}
    released("run", config := write_config(tmp_path, corpora=corpora, publish_to="site"))
    assert "hunter2" in (tmp_path / "site/config.json").read_text()
    assert Workdir(flows.pipeline(config, ["corpora.a.remap={}"])).status()["step"] == 10
    assert [name for name, content in snapshot(tmp_path).items() if b"hunter2" in content] == ["config.yaml"]


def test_tokens_give_the_same_audio_and_are_made_the_same(tmp_path, clips, released):
    config = write_config(tmp_path, corpora={"a": {"path": clips}}, model=narrow("codec-rvq", segment_samples=2560))
    write(tmp_path / "in/quiet.wav", sound(0) / 32)
    released("run", config, "--set=training.max_epochs=1", "--set=sample_rate=22050")
    released("encode", tmp_path / "run", tmp_path / "in", "-o", tmp_path / "tokens")
    released("decode", tmp_path / "run", tmp_path / "tokens", "-o", tmp_path / "then")
    model, tokens = vocoderlib.load(tmp_path / "run"), dict(np.load(tmp_path / "tokens/quiet.npz"))
    decode_files(model, [str(tmp_path / "tokens")], tmp_path / "now")
    assert same_audio(tmp_path / "then", tmp_path / "now")
    encode_files(model, [str(tmp_path / "in")], tmp_path / "tokens")
    again = np.load(tmp_path / "tokens/quiet.npz")
    np.testing.assert_equal({name: again[name] for name in tokens}, tokens)


def test_a_run_of_the_last_release_stays_finished_and_its_outputs_are_adopted(tmp_path, clips, last_release, flows):
    write(tmp_path / "one.wav", audio := sound(99, 20))
    write(tmp_path / "talk.wav", sound(98, 20))
    segments = jsonl(tmp_path / "m.json", [{"path": "talk.wav", "offset": start, "duration": 1} for start in range(20)])
    corpora = {"a": {"path": corpus(tmp_path / "a", 25)}, "one": {"path": "one.wav"}, "talk": {"path": segments}}
    config, workdir = write_config(tmp_path, corpora=corpora, publish_to="site"), Workdir(tmp_path / "run")
    last_release("prepare", config)
    write(tmp_path / "one.wav", np.r_[audio[5000:], sound(97, 5)])  # which moves its held-out interval
    last_release("run", config)
    last_release("synth", workdir.root, clips, "-o", tmp_path / "then")
    for format in ("safetensors", "hifigan"):
        last_release("export", workdir.root, "--format", format, "-o", tmp_path / format)
    check = [
        "check",
        clips,
        "--report",
        tmp_path / "r.html",
        "--keep",
        tmp_path / "k.json",
        "--table",
        tmp_path / "t.csv",
    ]
    last_release(*check)
    shutil.copy(workdir.checkpoint(5), workdir.checkpoint(999_999))

    for source in (workdir.root, tmp_path / "site", tmp_path / "safetensors"):
        synthesize_files(vocoderlib.load(source), [str(clips)], tmp_path / "now")
        assert same_audio(tmp_path / "then", tmp_path / "now")
    synthesize_files(model := vocoderlib.load(workdir.root), [str(clips)], tmp_path / "then")
    vocoder(*check)
    export(model, "hifigan", tmp_path / "hifigan")
    with (tmp_path / "safetensors/README.md").open("a") as card:
        card.write("Licence: mine\n")
    with pytest.raises(ConfigError, match=r"README\.md"):
        export(model, "safetensors", tmp_path / "safetensors")

    directories = [workdir.model, workdir.manifests, workdir.checkpoints, workdir.samples, tmp_path / "site"]
    before, version = [snapshot(directory) for directory in directories], workdir.status()["dataset_version"]
    flows.pipeline(config)
    assert [snapshot(directory) for directory in directories] == before
    assert (workdir.status()["state"], workdir.status()["dataset_version"]) == ("finished", version)

    # The migrated record knows the trained audio by content, though its files are gone.
    trained = tmp_path / "a" / min(clip_names_in(workdir, "a", "train"))
    write(tmp_path / "listed/excerpt.wav", sf.read(trained)[0][1001:])
    trained.unlink()
    flows.pipeline(config, [f"corpora.a.log={corpus(tmp_path / 'listed', 1, first=60)}", "training.max_epochs=3"])
    assert "excerpt.wav" not in clip_names_in(workdir, "a", "log") and finding_counts(workdir)["already_trained"] == 1
    assert read_json(tmp_path / "site/config.json")["step"] == 15 and workdir.checkpoint(999_999).exists()


@pytest.mark.parametrize("format", ["npz", "parquet"])
def test_tokens_of_the_last_release_open_and_resume_and_stay_safe(tmp_path, last_release, format):
    export(model := untrained("codec-rvq"), "safetensors", tmp_path / "codec")
    write(corpus(tmp_path / "anna", 2) / "talk.wav", sound(7, 2))
    rows = [{"path": "anna/talk.wav", "offset": 0.12345 + index, "duration": 0.76545} for index in range(2)]
    inputs = [str(jsonl(tmp_path / "m.json", rows)), str(tmp_path / "anna/0000.wav")]
    last_release("encode", tmp_path / "codec", *inputs, "--format", format, "-o", tmp_path / "tokens")
    last_release("decode", tmp_path / "codec", tmp_path / "tokens", "-o", tmp_path / "then")
    shutil.copytree(tmp_path / "tokens", tmp_path / "copy")

    with pytest.raises(ConfigError, match="another input"):
        encode_files(model, [str(corpus(tmp_path / "bob", 2))], tmp_path / "tokens", format=format)
    assert encode_files(model, inputs, tmp_path / "tokens", format=format).up_to_date == 3
    shutil.rmtree(tmp_path / "tokens")
    decode_files(model, [str(tmp_path / "copy/manifest.json")], tmp_path / "now")
    assert same_audio(tmp_path / "then", tmp_path / "now")


def test_a_clip_that_was_stored_short_is_put_right(tmp_path, released, flows, caplog):
    write(corpus(tmp_path / "served", 3) / "long.wav", sound(9, 195))
    workdir = Workdir(tmp_path / "run")

    def length():
        rows = [row for split in ("train", "val") for row in manifest(workdir, "a", split)]
        return sum(row["duration"] for row in rows if row["audio_filepath"].endswith("long.wav"))

    with flaky_server(tmp_path / "served") as server:
        rows = [{"path": f"{server.url}/{path.name}"} for path in (tmp_path / "served").iterdir()]
        config = write_config(tmp_path, corpora={"a": {"path": jsonl(tmp_path / "m.json", rows)}})
        server.fail_from_byte, server.failures = 10**6, 10**6
        released("prepare", config)
        assert length() < 150
        compact(workdir)
        server.failures = 0
        flows.prepare(config)
        assert length() == pytest.approx(195)
        compact(workdir)
        caplog.clear()
        flows.prepare(config)
    assert "0 clips to decode" in caplog.text and length() == pytest.approx(195)
