"""With the same weights, our networks and losses give what the peers' give."""

import re

import peers
import pytest
import torch
from support import recipe

from vocoderlib.data.batch import Batch
from vocoderlib.model_io.formats.nemo_codec import generator_weights
from vocoderlib.model_io.weights import load_weights, renamed
from vocoderlib.models.discriminators.multi import build_discriminators
from vocoderlib.models.generator import Output
from vocoderlib.models.losses import signal_loss
from vocoderlib.models.network import Network
from vocoderlib.training.gan import Gan


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def pair(speech):
    real = speech[:, 4096 : 4096 + 7680]
    return real, 0.7 * real.roll(50, 1) + 0.01 * torch.randn(real.shape)


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert theirs.abs().max() > 1e-3


def gan_losses(gan, real, fake):
    losses = gan.objective.generator_losses(real, Output(fake), use_adversarial_loss=True)
    return {name: losses[f"g_loss_{name}"] for name in ("adversarial", "feature_matching")}


def same_maps(ours, theirs, periods=()):
    """Theirs lay a period's phases along the last axis; ours, along the batch."""
    assert [len(maps) for maps in ours] == [len(maps) for maps in theirs]
    for index, (our_maps, their_maps) in enumerate(zip(ours, theirs, strict=True)):
        for our_map, their_map in zip(our_maps, their_maps, strict=True):
            close(our_map, their_map[0].permute(2, 0, 1) if index < len(periods) else their_map)


def load_in_order(ours, theirs):
    """For networks whose layers come in the same order."""
    layers = [
        list(dict.fromkeys(re.sub(r"\.(param.*|weight\w*|bias|alpha)$", "", key) for key in net.state_dict()))
        for net in (theirs, ours)
    ]
    names = dict(zip(*layers, strict=True))
    state = {
        re.sub(r"^.*?(?=\.(param.*|weight\w*|bias|alpha)$)", lambda at: names[at[0]], key): value
        for key, value in theirs.state_dict().items()
    }
    load_weights(ours, state, "peer")


PERIODS = range(5)


def test_hifigan_discriminators_and_losses(pair):
    modules, losses, ours = (
        peers.nemo("modules.hifigan_modules"),
        peers.nemo("losses.hifigan_losses"),
        Gan(recipe("hifigan-v1"), torch.device("cpu")).eval(),
    )
    wanted = torch.zeros(3)
    for name, theirs in (("period", modules.MultiPeriodDiscriminator()), ("scale", modules.MultiScaleDiscriminator())):
        for _ in range(5):  # settles spectral norm
            theirs(y=pair[0][:, None, :512], y_hat=pair[1][:, None, :512])
        load_weights(ours.discriminators[name], theirs.eval().state_dict(), "peer")
        real_scores, fake_scores, real_maps, fake_maps = theirs(y=pair[0][:, None], y_hat=pair[1][:, None])
        same_maps(ours.discriminators[name](pair[0]), real_maps, PERIODS if name == "period" else ())
        wanted += torch.stack(
            [
                losses.DiscriminatorLoss()(disc_real_outputs=real_scores, disc_generated_outputs=fake_scores)[0],
                losses.GeneratorLoss()(disc_outputs=fake_scores)[0],
                losses.FeatureMatchingLoss()(fmap_r=real_maps, fmap_g=fake_maps) / 2,
            ]
        )
    close(
        torch.stack([ours.objective.discriminator_losses(*pair)["d_loss"], *gan_losses(ours, *pair).values()]), wanted
    )


@pytest.mark.parametrize("v2", [False, True])
def test_bigvgan_discriminators(pair, v2):
    _, period, second = peers.bigvgan(v2, 64)
    ours = build_discriminators(recipe("bigvgan-v2" if v2 else "bigvgan-base", 24000))
    for family, theirs in (("period", period), ("cqt" if v2 else "resolution", second)):
        load_weights(ours[family], renamed(theirs.state_dict(), {r"cqt_transform|resample\.": None}), "peer")
        scores, _, maps, _ = theirs(pair[0][:, None], pair[1][:, None])
        maps = [[*layers, score] for layers, score in zip(maps, scores, strict=True)] if family == "cqt" else maps
        same_maps(ours[family](pair[0]), maps, PERIODS if family == "period" else ())


def test_vocos_discriminators_and_losses(pair):
    from vocos import discriminators, loss

    ours, wanted = Gan(recipe("vocos", 24000), torch.device("cpu")), torch.zeros(3)
    for name, theirs, weight in (
        ("period", discriminators.MultiPeriodDiscriminator(), 1),
        ("banded", discriminators.MultiResolutionDiscriminator(), 0.1),
    ):
        load_weights(
            ours.discriminators[name],
            renamed(theirs.state_dict(), {"spec_fn": None, r"band_convs\.(\d)": r"bands.\1.convs"}),
            "peer",
        )
        real_scores, fake_scores, real_maps, fake_maps = theirs(*pair)
        same_maps(ours.discriminators[name](pair[0]), real_maps, PERIODS if name == "period" else ())
        terms = [
            loss.DiscriminatorLoss()(real_scores, fake_scores)[0],
            loss.GeneratorLoss()(fake_scores)[0],
            loss.FeatureMatchingLoss()(real_maps, fake_maps),
        ]
        wanted += weight * torch.cat(terms) / len(real_scores)
    close(
        torch.stack([ours.objective.discriminator_losses(*pair)["d_loss"], *gan_losses(ours, *pair).values()]), wanted
    )
    close(ours.objective.signal_losses["mel"](*pair), loss.MelSpecReconstructionLoss()(pair[1], pair[0]))


def test_univnet_generator(speech):
    theirs, ours = peers.univnet(), Network(recipe("univnet"))
    for layer in theirs.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    rules = {
        r"^resblocks": "blocks",
        "convt_pre": "up",
        "kernel_predictor.input_conv": "predictor_input.0",
        r"kernel_predictor.resblocks.(\d).conv1": r"predictor_units.\1.0",
        r"kernel_predictor.resblocks.(\d).conv2": r"predictor_units.\1.2",
        "kernel_predictor.kernel_conv": "kernels",
        "kernel_predictor.bias_conv": "biases",
        r"resblocks\.(\d)\.conv": r"convs.\1",
    }
    load_weights(ours.generator, renamed(theirs.state_dict(), rules), "peer")
    mel, noise = ours.mel(speech)[..., :40], torch.randn(1, 64, 40)
    close(ours.generator(mel, noise), theirs(mel.mT, noise.mT).waveforms)


def test_univnet_loss(pair):
    theirs = peers.nemo("losses.stftlosses").MultiResolutionSTFTLoss(
        [1024, 2048, 512], [120, 240, 50], [600, 1200, 240]
    )
    convergence, magnitude = theirs(x=pair[1], y=pair[0])
    close(
        signal_loss("stft", recipe("univnet").mel)(*pair),
        torch.stack(convergence).mean() + torch.stack(magnitude).mean(),
    )


def test_multi_scale_mel_loss(pair):
    from bigvgan.loss import MultiScaleMelSpectrogramLoss

    theirs = MultiScaleMelSpectrogramLoss(24000)(pair[1][:, None], pair[0][:, None])
    close(signal_loss("multi_mel", recipe("bigvgan-v2", 24000).mel)(*pair), theirs)


def test_nemo_codec(pair):
    (theirs, period, banded), ours = peers.nemo_codec(), Gan(recipe("codec-fsq"), torch.device("cpu")).eval()
    for name, parameter in theirs.named_parameters():
        if name.endswith(("alpha", "original0")):
            parameter.mul_(1 + 0.3 * torch.rand_like(parameter))
    codec, length = ours.network.generator, torch.tensor([pair[0].shape[1]])
    load_weights(codec, generator_weights(theirs.state_dict(prefix="audio_"), blocks_a_stage=3), "peer")
    latent, frames = theirs["encoder"](audio=pair[0], audio_len=length)
    close(codec.encoder(pair[0][:, None]) / latent.std(), latent / latent.std())
    latent = (latent - latent.mean(2, keepdim=True)) / latent.std(2, keepdim=True)  # to reach many codes
    quantized, codes = theirs["quantizer"](inputs=latent, input_len=frames)
    assert torch.equal(codec.quantizer(latent)[1], codes.transpose(0, 1).long()) and len(codes.unique()) > 20
    close(codec.quantizer.decode(codes.transpose(0, 1).long()), quantized)
    close(codec.to_audio(quantized), theirs["decoder"](inputs=quantized, input_len=frames)[0])

    outputs = []
    for name, family in (("period", period), ("banded", banded)):
        rules = {"window": None, r"\.conv\.": ".", "conv_layers": "convs", r"\.discriminators": ".bands"}
        load_weights(ours.discriminators[name], renamed(family.state_dict(), rules), "peer")
        outputs.append(family(audio_real=pair[0], audio_gen=pair[1]))
        same_maps(ours.discriminators[name](pair[0]), outputs[-1][2], PERIODS if name == "period" else ())
    real_scores, fake_scores, real_maps, fake_maps = (first + second for first, second in zip(*outputs, strict=True))
    losses = peers.nemo("losses.audio_codec_loss")
    close(
        ours.objective.discriminator_losses(*pair)["d_loss"],
        losses.DiscriminatorSquaredLoss()(disc_scores_real=real_scores, disc_scores_gen=fake_scores),
    )
    terms_of_ours = gan_losses(ours, *pair)
    close(terms_of_ours["adversarial"], losses.GeneratorSquaredLoss()(disc_scores_gen=fake_scores))
    close(terms_of_ours["feature_matching"], losses.FeatureMatchingLoss()(fmaps_real=real_maps, fmaps_gen=fake_maps))
    mel, stft = peers.nemo_codec_losses()
    close(
        ours.objective.signal_losses["codec_stft"](*pair), stft(audio_real=pair[0], audio_gen=pair[1], audio_len=length)
    )
    close(
        ours.objective.signal_losses["codec_mel"](*pair),
        mel(audio_real=pair[0], audio_gen=pair[1], audio_len=length)[0],
    )


def test_descript_codec(pair):
    from audiotools import AudioSignal
    from dac.model import DAC, Discriminator
    from dac.nn.loss import GANLoss

    theirs, ours = DAC().eval(), Gan(recipe("codec-rvq", 44100), torch.device("cpu")).eval()
    for name, parameter in theirs.named_parameters():
        if name.endswith(("alpha", "weight_g")):
            parameter.mul_(1 + 0.5 * torch.rand_like(parameter))
    load_in_order(ours.network.generator, theirs)
    wanted, made = theirs(pair[0][:, None]), ours.network(Batch(pair[0]))
    assert torch.equal(made.codes, wanted["codes"])
    close(made.audio, wanted["audio"][:, 0])
    close(made.losses["commitment"], wanted["vq/commitment_loss"])
    close(made.losses["codebook"], wanted["vq/codebook_loss"])

    discriminator, families = (
        Discriminator(),
        torch.nn.ModuleList([ours.discriminators["period"], ours.discriminators["banded"]]),
    )
    load_in_order(families, discriminator)
    real = discriminator(pair[0][:, None])
    same_maps([*families[0](pair[0]), *families[1](pair[0])], real, PERIODS)

    signals = [AudioSignal(audio[:, None], 44100) for audio in pair[::-1]]
    close(ours.objective.discriminator_losses(*pair)["d_loss"], GANLoss(discriminator).discriminator_loss(*signals))
    close(
        torch.stack(list(gan_losses(ours, *pair).values())),
        torch.stack(GANLoss(discriminator).generator_loss(*signals)),
    )
