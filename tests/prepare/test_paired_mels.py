import numpy as np
import pytest
from random_mels import read
from scipy.ndimage import gaussian_filter
from support import RATE, finding_counts, opened, prepared, vocoder, write

from vocoderlib.config.loading import parse_yaml, plain
from vocoderlib.data.examples import Examples
from vocoderlib.errors import DataError
from vocoderlib.mels.named import named_spec
from vocoderlib.mels.spectrogram import mel_of


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    """Five clips with mels that fit, and five without."""
    tmp_path = tmp_path_factory.mktemp("mels")
    frames = 86
    good = np.tile(np.arange(frames, dtype=np.float32), (80, 1))  # each frame tells its number
    mels = [
        good,
        good.T,
        good[:, :-1],
        good.astype(np.float16)[None],
        good,
        good[:, :60],
        good[:, :0],
        good * np.nan,
        good[:40],
        None,
    ]
    (tmp_path / "mels").mkdir()
    for number, mel in enumerate(mels):
        write(tmp_path / f"a/{number}.wav", (np.arange(RATE) + number / 16) / RATE, subtype="FLOAT")
        if mel is not None:
            np.save(tmp_path / f"mels/{number}.npy", mel)
    return prepared(tmp_path, corpora={"a": {"path": "a", "mel_dir": "mels"}}, checks={"mel_difference": None})


def test_mels_that_do_not_fit_are_rejected(workdir):
    assert finding_counts(workdir)["bad_mel"] == 5


def test_a_bad_mel_is_told_with_its_own_cause(workdir):
    assert "has 60 frames where the audio gives 86" in workdir.findings.read_text()


def test_paired_mels_are_cropped_on_hops(workdir):
    examples = Examples(opened(workdir), 0)
    audio, mel = examples.read(0, examples.sampler.draw(0, 50))
    np.testing.assert_allclose(mel[:, 0], audio[:, ::256] * RATE / 256, atol=0.01)


def predicted(mel, seed=0):
    """Smoothed, drawn towards each band's mean, a little low, and with errors of its own."""
    errors = gaussian_filter(np.random.default_rng(seed).normal(size=mel.shape), (1, 2))
    means = mel.mean(1, keepdims=True)
    return means + 0.92 * gaussian_filter(mel - means, (0.6, 1)) + mel.std() * (0.12 * errors / errors.std() - 0.03)


@pytest.fixture
def paired(tmp_path, real_data):
    """Prepares six clips of speech with the mels that a function gives for them."""

    def prepare(mel_for, zeros=0, **settings):
        (tmp_path / "mels").mkdir(exist_ok=True)
        for number, path in enumerate(sorted(real_data.glob("ljspeech/wavs/*.wav"))[2:14:2]):
            audio = np.pad(read(path, RATE)[: 2 * RATE], (0, zeros)) * (0.3 + 0.1 * number)
            write(tmp_path / f"a/{number}.wav", audio, subtype="FLOAT")
            np.save(tmp_path / f"mels/{number}.npy", mel_for(audio, number))
        return prepared(tmp_path, corpora={"a": {"path": "a", "mel_dir": "mels"}}, **settings)

    return prepare


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hifigan", "coqui", "nemo-log1p", "espnet"])
def test_predicted_mels_of_the_models_kind_are_taken(paired, name, caplog):
    spec = named_spec(name, RATE)
    model = {"preset": "tiny", "mel": name}
    workdir = paired(lambda audio, number: predicted(mel_of(audio, spec), number), model=model)
    assert "bad_mel" not in finding_counts(workdir) and "These settings" not in caplog.text


BY_BAND = {"mean": np.linspace(-1.5, -3, 80).tolist(), "deviation": np.linspace(0.9, 0.6, 80).tolist()}


@pytest.mark.slow
@pytest.mark.parametrize("is_predicted", [False, True])
@pytest.mark.parametrize(
    ("name", "changes"),
    [("hifigan", {"log": "log10"}), ("hifigan", {"fmax": None}), ("coqui", {}), ("espnet", BY_BAND), ("vocos", {})],
)
def test_mels_of_another_kind_are_refused_with_a_config_that_takes_them(paired, name, changes, is_predicted):
    spec = named_spec(name, RATE).but(**changes)

    def mel_for(audio, number):
        return predicted(mel_of(audio, spec), number) if is_predicted else mel_of(audio, spec)

    with pytest.raises(DataError, match="of another kind") as refusal:
        paired(mel_for)
    config = plain(parse_yaml(str(refusal.value).split("\n", 1)[1], "the message"))
    assert ("vocoder mel-check" in str(refusal.value)) == is_predicted
    workdir = paired(mel_for, sample_rate=config["sample_rate"], model=config["model"] | {"preset": "tiny"})
    assert "bad_mel" not in finding_counts(workdir)
    stated = workdir.config().model.mel
    assert (stated.bands, stated.top_frequency, stated.scale) == (spec.bands, spec.top_frequency, spec.scale)
    if changes is not BY_BAND:
        assert (stated.log, stated.mean, stated.deviation) == (spec.log, spec.mean, spec.deviation)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [{"n_fft": 2048, "window_length": 1024}, {"window_length": 800}])
def test_computed_mels_of_other_sizes_are_solved(paired, sizes):
    with pytest.raises(DataError, match=f"window_length: {sizes['window_length']}"):
        paired(lambda audio, number: mel_of(audio, named_spec("hifigan", RATE).but(**sizes)))


def test_digital_silence_that_is_predicted_as_quiet_is_no_other_kind(paired, caplog):
    spec = named_spec("speecht5", RATE)
    model = {"preset": "tiny", "mel": "speecht5"}
    workdir = paired(lambda audio, number: predicted(mel_of(audio, spec).clip(-5), number), zeros=8000, model=model)
    assert "bad_mel" not in finding_counts(workdir) and "These settings" not in caplog.text


@pytest.mark.slow
def test_the_command_prints_the_config_in_a_new_work_folder(paired, tmp_path, server):
    with pytest.raises(DataError):
        paired(lambda audio, number: mel_of(audio, named_spec("coqui", RATE)))
    result = vocoder("prepare", tmp_path / "config.yaml", "--set", "workdir=new", status=1, env=server.environment)
    assert "convention: coqui" in result.stderr


def test_mels_with_another_padding_are_refused(paired):
    with pytest.raises(DataError, match="convention: tacotron2"):
        paired(lambda audio, number: mel_of(audio, named_spec("tacotron2", RATE)))


def test_mels_of_clips_at_another_level_are_refused(paired):
    with pytest.raises(DataError, match="scaled to a peak"):
        paired(lambda audio, number: mel_of(0.95 * audio / np.abs(audio).max(), named_spec("hifigan", RATE)))


def test_a_mel_that_is_not_its_clips_is_rejected_alone(paired):
    def mel_for(audio, number):
        return predicted(mel_of(audio[::-1] if number == 1 else audio, named_spec("hifigan", RATE)))

    workdir = paired(mel_for)
    assert finding_counts(workdir)["bad_mel"] == 1
    assert "1.npy, differs from the audio's own" in workdir.findings.read_text()
    dataset = opened(workdir)
    for row in range(len(dataset.clips)):  # the others still find their own frames in the packed file
        audio, mel = dataset.read_clip(row, 2)
        assert np.abs(mel - mel_of(audio, dataset.config.model.mel)).mean() < 0.6
