"""Paths that stand for a range or a list of shards."""

import os
import tarfile

import fsspec
import pytest
from support import corpus, jsonl, prepared, write_config

from vocoderlib.config.data import Source, corpus_names
from vocoderlib.corpora import read_corpus
from vocoderlib.corpora.globs import expand_path
from vocoderlib.errors import CorpusChangedError, DataError
from vocoderlib.launch.configure import load_config
from vocoderlib.utils.shard_ranges import expand_ranges


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(folder, pattern):
    return [os.path.relpath(path, folder) for path in expand_path(f"{folder}/{pattern}")]


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("x-{000008..000010}.tar", "x-000008.tar x-000009.tar x-000010.tar"),
        *[(f"a_{spelling}", "a_9 a_10") for spelling in ("{9..10}", "_OP_9..10_CL_", "(9..10)", "[9..10]", "<9..10>")],
        *[(f"a_{spelling}", "a_9 a_12") for spelling in ("{9,12}", "_OP_9,12_CL_", "(9,12)", "[9,12]", "<9,12>")],
        ("{train,dev}/_OP_0..1_CL_", "train/0 train/1 dev/0 dev/1"),
        ("_OP_a,b_CL_-_OP_c,d_CL_", "a-c a-d b-c b-d"),
        ("{{1..2},7}", "1 7 2"),
        ("{3..1}", "3 2 1"),
        ("{0..4..2}", "0 2 4"),
        ("{0..0}", "0"),
        ("a{,.gz}", "a a.gz"),
        ("{a}(b,c)[0-9]{1.2}", "{a}(b,c)[0-9]{1.2}"),
    ],
)
def test_a_range_stands_for_its_paths(tmp_path, pattern, paths):
    assert expand_ranges(f"{tmp_path}/{pattern}") == [f"{tmp_path}/{path}" for path in paths.split()]


@pytest.mark.parametrize("pattern", ["{0..999999999999}", "{0..999}/{0..999}", "{a,b}" * 40])
def test_a_huge_range_is_refused(tmp_path, pattern):
    with pytest.raises(DataError, match="over 100,000 paths"):
        found(tmp_path, pattern)


@pytest.mark.parametrize("pattern", ["x{0..9}.tar", "x[0..9].tar", "x{0..9}.t*"])
def test_an_absent_shard_is_named(tmp_path, pattern):
    touch(tmp_path, *(f"x{number}.tar" for number in range(10) if number not in (3, 7)))
    with pytest.raises(DataError, match=r"as \S+/x3\.t\S+, \S+/x7\.t\S+ Copy"):
        found(tmp_path, pattern)


def test_a_range_in_square_brackets_is_never_a_set_of_digits(tmp_path):
    touch(tmp_path, "x0.tar", "x1.tar")
    with pytest.raises(DataError, match=r"x10\.tar"):
        found(tmp_path, "x[10..11].tar")


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("a{0,1}/x{0..1}.tar", ["a{0,1}/x{0..1}.tar"]),
        ("a{0,1}/y{0..1}.tar", ["a{0,1}/y0.tar", "a{0,1}/y1.tar"]),
        ("*/x{0..1}.tar", ["a{0,1}/x{0..1}.tar"]),
        ("*/y{0..1}.tar", ["a{0,1}/y0.tar", "a{0,1}/y1.tar"]),
    ],
)
def test_names_that_really_have_braces_still_open(tmp_path, pattern, paths):
    touch(tmp_path, "a{0,1}/x{0..1}.tar", "a{0,1}/x0.tar", "a{0,1}/y0.tar", "a{0,1}/y1.tar")
    assert found(tmp_path, pattern) == paths


def test_a_list_may_be_longer_than_a_files_name(tmp_path):
    names = [f"speaker{number}" for number in range(50)]
    touch(tmp_path, *names)
    assert found(tmp_path, "{" + ",".join(names) + "}") == names


def test_a_range_of_remote_manifests(tmp_path):
    root = f"memory://{tmp_path.name}"
    for number in range(3):
        fsspec.filesystem("memory").pipe(f"{root}/m{number}.json", b'{"audio_filepath": "%d.wav"}' % number)
    assert read_corpus(Source(path=f"{root}/m[1..2].json"))["path"].to_pylist() == [f"{root}/1.wav", f"{root}/2.wav"]


@pytest.mark.parametrize("path", ["a.json,b.json", "a.json, b.json", "{a.json,b.json}", "{a,b}.json"])
def test_a_configs_list_of_manifests_starts_at_its_folder(tmp_path, path):
    for name in "ab":
        jsonl(tmp_path / f"{name}.json", [{"audio_filepath": f"{name}.wav"}])
    config = load_config(write_config(tmp_path, corpora={"a": {"path": path}}))
    assert read_corpus(config.corpora["a"])["path"].to_pylist() == [f"{tmp_path}/a.wav", f"{tmp_path}/b.wav"]


def test_a_name_that_really_has_a_comma_is_one_path(tmp_path):
    touch(tmp_path, "a.json,b.json")
    assert Source(path=f"{tmp_path}/a.json,b.json").path == [f"{tmp_path}/a.json,b.json"]


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("emilia/en-{000..009}.tar", ["en"]),
        ("emilia/en-000.tar emilia/en-001.tar emilia/de-000.tar emilia/de-001.tar", ["en", "de"]),
        ("mls/audio__OP_0..9_CL_.tar", ["mls"]),
        ("mls/sharded_manifests/manifest_[0..9].json", ["mls"]),
        ("mls/sharded_manifests/manifest_0.json mls/sharded_manifests/manifest_1.json", ["mls"]),
        ("vctk/train-{00000..00001}-of-00002.parquet", ["vctk"]),
        ("vctk/train-00000-of-00002.parquet vctk/train-00001-of-00002.parquet", ["vctk"]),
        ("vctk/{a,b}/manifest.json", ["vctk"]),
        ("vctk/{a,b}.json", ["vctk"]),
        ("vctk/a.json,/data/vctk/b.json", ["vctk"]),
        ("clean-100.tar clean-360.tar", ["clean-100", "clean-360"]),
    ],
)
def test_shards_on_the_command_line_are_one_corpus_with_a_telling_name(paths, names):
    assert list(corpus_names([f"/data/{path}" for path in paths.split()])) == names


def test_a_narrowed_range_is_no_loss_but_its_shards_are_still_watched(tmp_path):
    def pack(number, count):
        with tarfile.open(tmp_path / f"x{number}.tar", "w") as tar:
            tar.add(corpus(tmp_path / f"{number}-{count}", count, first=10 * number), "a")

    for number in range(3):
        pack(number, 4)
    prepared(tmp_path, corpora={"a": {"path": "x{0..2}.tar"}})
    pack(0, 1)
    with pytest.raises(CorpusChangedError, match=r"lost 1\.5 s of its 4\.0 s"):
        prepared(tmp_path, corpora={"a": {"path": "x{0..1}.tar"}})
