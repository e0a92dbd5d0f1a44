"""Codecs that the peers saved give the peers' tokens and audio here."""

import peers
import pytest
import torch
from support import recipe
from test_networks import close, same_maps, seeded_and_without_gradients  # noqa: F401

import vocoderlib
from vocoderlib.model_io.sources import read_source
from vocoderlib.model_io.warm_start import start_from
from vocoderlib.models.discriminators.multi import build_discriminators
from vocoderlib.models.losses import signal_loss
from vocoderlib.models.network import Network, count_parameters

MODULES = "nemo.collections.tts.modules.audio_codec_modules"
LOSSES = "nemo.collections.tts.losses.audio_codec_loss"
RESOLUTIONS = [[32 << n, 8 << n, 32 << n] for n in range(7)]
LOW_RATE = (
    {"down_sample_rates": [2, 2, 4, 8, 8], "resblock_dilation_sizes": [1]},
    {"up_sample_rates": [8, 8, 4, 2, 2], "activation": "lrelu", "output_activation": "tanh"},
)
CAUSAL_DECODER = {"_target_": f"{MODULES}.CausalHiFiGANDecoder", "pad_mode": "zeros"}
NEMO_CODECS = {
    "standard": ({}, {"activation": "half_snake", "output_activation": "clamp"}),
    "low rate": LOW_RATE,
    "nano": (
        {"down_sample_rates": [2, 3, 6, 7, 7], "pad_mode": "replicate"},
        CAUSAL_DECODER | {"up_sample_rates": [7, 7, 6, 3, 2], "activation": "half_snake", "output_activation": "clamp"},
    ),
    "causal": (
        {"_target_": f"{MODULES}.CausalHiFiGANEncoder"},
        CAUSAL_DECODER | {"activation": "snake", "n_groups_equal_to_out_channels": False},
    ),
    "elu and zeros": ({"pad_mode": "zeros"}, {"pad_mode": "zeros", "activation": "elu"}),
}


def nemo_codec(encoder, decoder, channels=(8, 256)):
    from omegaconf import OmegaConf

    stft = "nemo.collections.tts.modules.encodec_modules.MultiResolutionDiscriminatorSTFT"
    families = [{"_target_": stft, "resolutions": RESOLUTIONS[2:]}, {"_target_": f"{MODULES}.MultiPeriodDiscriminator"}]
    config = {
        "sample_rate": 22050,
        "samples_per_frame": int(torch.tensor(encoder.get("down_sample_rates", [256])).prod()),
        "loss_resolutions": RESOLUTIONS,
        "mel_loss_dims": [5 << n for n in range(7)],
        "commit_loss_scale": 0,
        "audio_encoder": {"_target_": f"{MODULES}.HiFiGANEncoder", "encoded_dim": 32, "base_channels": channels[0]}
        | encoder,
        "audio_decoder": {"_target_": f"{MODULES}.HiFiGANDecoder", "input_dim": 32, "base_channels": channels[1]}
        | decoder,
        "vector_quantizer": {
            "_target_": f"{MODULES}.GroupFiniteScalarQuantizer",
            "num_groups": 8,
            "num_levels_per_group": [8, 7, 6, 6],
        },
        "discriminator": {"_target_": f"{MODULES}.Discriminator", "discriminators": families},
        "generator_loss": {"_target_": f"{LOSSES}.GeneratorSquaredLoss"},
        "discriminator_loss": {"_target_": f"{LOSSES}.DiscriminatorSquaredLoss"},
    }
    return peers.nemo("models").AudioCodecModel(OmegaConf.create(config)).eval()


def unlike_new(network):
    for name, parameter in network.named_parameters():
        if name.endswith(("alpha", "original0", "weight_g")):
            parameter.mul_(1 + 0.5 * torch.rand_like(parameter))
    return network.eval()


def same_tokens(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours == theirs).float().mean() > 0.99
    assert len(theirs.unique()) > 20


@pytest.mark.parametrize("name", NEMO_CODECS)
def test_nemo_codecs_load(name, speech, tmp_path):
    theirs, audio = unlike_new(nemo_codec(*NEMO_CODECS[name])), speech[:, :30_001]
    length = torch.tensor([audio.shape[1]])
    latent, last = theirs.encode_audio(audio=audio, audio_len=length)[0][0], theirs.audio_encoder.post_conv.conv
    last.parametrizations.weight.original0 /= latent.std(1)[:, None, None]  # to reach many codes
    last.bias.copy_((last.bias - latent.mean(1)) / latent.std(1))
    theirs.save_to(str(tmp_path / "codec.nemo"))

    ours = vocoderlib.load(tmp_path / "codec.nemo")
    tokens, frames = theirs.encode(audio=audio, audio_len=length)
    same_tokens(ours.encode(audio), tokens)
    same_tokens(torch.cat(list(ours.encode_stream(audio.split(1000, 1), 1.0)), -1), tokens)
    decoded, _ = theirs.decode(tokens=tokens, tokens_len=frames)
    close(ours.decode(tokens), decoded)
    close(torch.cat(list(ours.decode_stream(tokens.split(1, 2))), -1), decoded)
    assert (ours.lookahead == 0) == (name in ("nano", "causal"))
    assert (ours.encoder_lookahead == 0) == (name == "causal")


def test_the_low_rate_preset_is_nemos(speech, tmp_path):
    theirs, shape = nemo_codec(*LOW_RATE, channels=(48, 1024)), recipe("codec-low-rate")
    theirs.save_to(str(tmp_path / "codec.nemo"))
    generator, families = Network(shape).generator, build_discriminators(shape)
    assert start_from(read_source(tmp_path / "codec.nemo"), "peer", shape, generator, families)
    assert count_parameters(shape) > 100e6

    real, fake = speech[:, 4096:12288], 0.7 * speech[:, 4000:12192]
    given = {"audio_real": real, "audio_gen": fake}
    same_maps(families["encodec"](real), theirs.discriminator.discriminators[0](**given)[2])
    given["audio_len"] = torch.tensor([8192])
    close(signal_loss("codec_mel_2048", shape.mel)(real, fake), theirs.mel_loss_fn(**given)[0])
    close(signal_loss("codec_stft_2048", shape.mel)(real, fake), theirs.stft_loss_fn(**given))


def same_but_for_the_end(ours, theirs):
    """With an odd stride, Descript's decoder makes a few samples too few, and so pads sooner."""
    end = theirs.shape[1] if ours.shape == theirs.shape else theirs.shape[1] - 2000
    close(ours[:, :end], theirs[:, :end])


@pytest.mark.parametrize(("rate", "strides"), [(44100, [2, 4, 8, 8]), (16000, [2, 4, 5, 8])])
def test_descripts_files_load(rate, strides, speech, tmp_path):
    from dac.model import DAC

    theirs = unlike_new(DAC(16, strides, None, 256, strides[::-1], 4, sample_rate=rate))
    theirs.save(tmp_path / "weights_44khz.pth", package=False)
    ours, audio = vocoderlib.load(tmp_path / "weights_44khz.pth"), speech[:, :20_001]
    latent, tokens, *_ = theirs.encode(theirs.preprocess(audio[:, None], rate))
    assert ours.sample_rate == rate
    same_tokens(ours.encode(audio, gain=1.0), tokens)
    same_but_for_the_end(ours.decode(tokens), theirs.decode(latent)[:, 0])


def test_descripts_codec_loads_as_transformers_saves_it(speech, tmp_path):
    from transformers import DacConfig, DacModel

    theirs = DacModel(DacConfig(encoder_hidden_size=16, decoder_hidden_size=256, n_codebooks=4))
    for layer in theirs.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
        if isinstance(layer, torch.nn.Conv1d):
            layer.bias.zero_()
    unlike_new(theirs).save_pretrained(tmp_path)
    ours, audio = vocoderlib.load(tmp_path), speech[:, : 40 * 512]
    tokens = theirs.encode(audio[:, None]).audio_codes
    same_tokens(ours.encode(audio, gain=1.0), tokens)
    close(ours.decode(tokens), theirs.decode(audio_codes=tokens).audio_values)
