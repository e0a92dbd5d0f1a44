"""A training step, synthesis and streaming, ours against the peer's own modules and order of work, interleaved.

Each side lives in a process of its own, on the same torch. Ours is tuned as the `vocoder` command tunes it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch.nn import functional as F

from vocoderlib.config.presets import expand
from vocoderlib.config.recipe import Recipe
from vocoderlib.data.batch import Batch

# Batch and segment: as large as two cores can repeat in reasonable time.
SIZES = {
    "hifigan-v1": (4, 8192),
    "hifigan-v2": (4, 8192),
    "hifigan-v3": (4, 8192),
    "univnet": (4, 8192),
    "vocos": (2, 16384),
    "bigvgan-base": (2, 8192),
    "bigvgan-v2": (1, 8192),
    "codec-fsq": (2, 8192),
    "codec-rvq": (1, 16896),
}
SYNTHESIS_FRAMES = 256
WARM_UPS = 2
CHUNK_FRAMES = 4
LOOKAHEADS = {"hifigan-v1": 13, "hifigan-v3": 11}
# The further kinds of work, and the presets that each is timed on.
FURTHER = {"int8": ["vocos"], "stream": list(LOOKAHEADS), "encoding": ["codec-fsq", "codec-rvq"]}


def recipe_of(preset):
    return Recipe.model_validate(expand(preset, 24000 if "bigvgan" in preset else None))


def least_squares(scores, target):
    return sum((score - target).square().mean() for score in scores)


def peer_parts(preset):
    """The peer's generator, a function of audio to its output and own losses, its discriminators, and its synthesis."""
    import peers

    def paired(*modules, axis=True):
        call = lambda module, real, fake: module(y=real[:, None], y_hat=fake[:, None]) if axis else module(real, fake)  # noqa: E731
        return modules, lambda real, fake: [call(module, real, fake) for module in modules]

    if preset.startswith("hifigan"):
        modules, generator = peers.nemo("modules.hifigan_modules"), peers.nemo_hifigan(int(preset[-1]))
        features, loss_features = peers.nemo_mel(), peers.nemo_mel(highfreq=None, use_grads=True)
        mel = lambda transform, audio: transform(audio, torch.full([len(audio)], audio.shape[1]))[0]  # noqa: E731
        synthesis = lambda given: generator(x=given)[:, 0]  # noqa: E731

        def make(real):
            fake = synthesis(mel(features, real))
            return fake, 45 * F.l1_loss(mel(loss_features, fake), mel(loss_features, real))

        return generator, make, paired(modules.MultiPeriodDiscriminator(), modules.MultiScaleDiscriminator()), synthesis
    if preset.startswith("bigvgan"):
        from bigvgan.loss import MultiScaleMelSpectrogramLoss
        from bigvgan.meldataset import mel_spectrogram

        (generator, *families), multi = peers.bigvgan(preset.endswith("v2")), MultiScaleMelSpectrogramLoss(24000)
        mel = lambda audio: mel_spectrogram(audio, 1024, 100, 24000, 256, 1024, 0, None)  # noqa: E731

        def make(real):
            fake = generator(mel(real))
            return fake[:, 0], 15 * multi(real[:, None], fake) if preset.endswith("v2") else 45 * F.l1_loss(
                mel(fake[:, 0]), mel(real)
            )

        return generator, make, paired(*families), generator
    if preset == "vocos":
        from vocos import discriminators, loss

        generator, mel_loss = peers.vocos(Path(tempfile.mkdtemp())), loss.MelSpecReconstructionLoss()

        def make(real):
            fake = generator.head(generator.backbone(generator.feature_extractor(real)))
            return fake, 45 * mel_loss(fake, real)

        families = discriminators.MultiPeriodDiscriminator(), discriminators.MultiResolutionDiscriminator()
        return generator, make, paired(*families, axis=False), generator.decode
    if preset == "univnet":
        # No package has UnivNet's own discriminators. BigVGAN's are the same but for the period ones' first widths.
        generator, features = peers.univnet(), peers.nemo_mel()
        generator.apply_weight_norm()
        stft = peers.nemo("losses.stftlosses").MultiResolutionSTFTLoss(
            [1024, 2048, 512], [120, 240, 50], [600, 1200, 240]
        )
        synthesis = lambda given: generator(given.mT).waveforms  # noqa: E731

        def make(real):
            fake = synthesis(features(real, torch.full([len(real)], real.shape[1]))[0])
            return fake, 2.5 / 3 * sum(map(sum, stft(x=fake, y=real)))

        return generator, make, paired(*peers.bigvgan(False, 16)[1:]), synthesis
    if preset == "codec-fsq":
        (codec, *families), (mel_loss, stft_loss) = peers.nemo_codec(), peers.nemo_codec_losses()

        def synthesis(audio):
            latent, frames = codec["encoder"](audio=audio, audio_len=torch.full([len(audio)], audio.shape[1]))
            return codec["decoder"](inputs=codec["quantizer"](inputs=latent, input_len=frames)[0], input_len=frames)[0]

        def make(real):
            given = {
                "audio_real": real,
                "audio_gen": synthesis(real),
                "audio_len": torch.full([len(real)], real.shape[1]),
            }
            return given["audio_gen"], 10 * (mel_loss(**given)[0] + stft_loss(**given))

        return (
            codec,
            make,
            (families, lambda real, fake: [family(audio_real=real, audio_gen=fake) for family in families]),
            synthesis,
        )
    from audiotools import AudioSignal
    from dac.model import DAC, Discriminator
    from dac.nn.loss import MelSpectrogramLoss

    codec, family, scales = DAC(quantizer_dropout=0.5), Discriminator(), range(7)
    mel_loss = MelSpectrogramLoss(
        [5 << n for n in scales], [32 << n for n in scales], mag_weight=0, pow=1, mel_fmin=[0] * 7, mel_fmax=[None] * 7
    )

    def make(real):
        made = codec(real[:, None])
        signals = (AudioSignal(audio, 44100) for audio in (made["audio"], real[:, None]))
        return made["audio"][:, 0], 15 * mel_loss(*signals) + 0.25 * made["vq/commitment_loss"] + made[
            "vq/codebook_loss"
        ]

    def discriminate(real, fake):
        maps = family(real[:, None]), family(fake[:, None])
        return [
            (*([layers[-1] for layers in side] for side in maps), *([layers[:-1] for layers in side] for side in maps))
        ]

    return codec, make, ([family], discriminate), lambda audio: codec(audio[:, None])["audio"]


def peer(preset):
    """The adversarial terms' form and weights differ by peer, but cost the same."""
    generator, make, (families, discriminate), synthesis = peer_parts(preset)
    recipe, families = recipe_of(preset), torch.nn.ModuleList(families)
    optimizers = {part: torch.optim.AdamW(part.parameters(), 1e-4) for part in (generator, families)}

    def update(part, loss):
        optimizers[part].zero_grad()
        loss.backward()
        if recipe.optimizer.clip_generator:
            torch.nn.utils.clip_grad_norm_(part.parameters(), 1000)
        optimizers[part].step()

    def step(real, number):
        if preset == "vocos":  # it generates twice
            with torch.no_grad():
                make(real)
        fake, loss = make(real)
        if number % recipe.adversarial.every == 0:
            update(
                families,
                sum(
                    least_squares(reals, 1) + least_squares(fakes, 0)
                    for reals, fakes, _, _ in discriminate(real, fake.detach())
                ),
            )
        for _, scores, real_maps, fake_maps in discriminate(real, fake):
            pairs = [pair for maps in zip(real_maps, fake_maps, strict=True) for pair in zip(*maps, strict=True)]
            loss = loss + least_squares(scores, 1) + sum(F.l1_loss(*pair) for pair in pairs if preset != "univnet")
        update(generator, loss)

    def for_inference():
        for layer in generator.eval().modules():
            if hasattr(layer, "weight_g"):
                torch.nn.utils.remove_weight_norm(layer)
            elif torch.nn.utils.parametrize.is_parametrized(layer):
                torch.nn.utils.parametrize.remove_parametrizations(layer, "weight")
        return {"synthesis": synthesis, "int8": synthesis, "stream": stream, "encoding": encode}

    def stream(mel):
        """No peer keeps a state, so each chunk is made with just enough context on either side."""
        context = LOOKAHEADS[preset]
        for start in range(0, mel.shape[2], CHUNK_FRAMES):
            synthesis(mel[..., max(start - context, 0) : start + CHUNK_FRAMES + context])

    def encode(audio):
        if preset == "codec-rvq":
            return generator.encode(audio[:, None])
        latent, frames = generator["encoder"](audio=audio, audio_len=torch.full([len(audio)], audio.shape[1]))
        return generator["quantizer"].encode(inputs=latent, input_len=frames)

    return step, for_inference


def ours(preset):
    from vocoderlib.inference.model import Model
    from vocoderlib.training.devices import tune_backends
    from vocoderlib.training.gan import Gan, plan_step

    tune_backends("cpu")
    gan = Gan(recipe := recipe_of(preset), torch.device("cpu"))
    gan.set_learning_rate(1e-4)

    def for_inference():
        load = partial(Model, recipe, gan.network.generator.state_dict(), preset)
        model = load()
        return {
            "synthesis": model if recipe.takes_mel else lambda audio: model.decode(model.encode(audio, gain=1.0)),
            "int8": preset in FURTHER["int8"] and load(precision="int8"),
            "stream": lambda mel: list(model.stream(mel.split(CHUNK_FRAMES, 2))),
            "encoding": partial(model.encode, gain=1.0),
        }

    return lambda real, number: gan.step(Batch(real), plan_step(recipe, number)), for_inference


def serve(side):
    answers, sys.stdout = os.fdopen(os.dup(1), "w", buffering=1), sys.stderr
    os.dup2(2, 1)
    current = synthesis = None
    for line in sys.stdin:
        preset, work = line.split()
        if preset != current:
            (step, for_inference), current, synthesis, recipe = (
                {"ours": ours, "peer": peer}[side](preset),
                preset,
                None,
                recipe_of(preset),
            )
        if work != "step":
            synthesis = synthesis or for_inference()
        given = 0.1 * torch.randn(SIZES[preset] if work == "step" else (1, SYNTHESIS_FRAMES * 256))
        given = (
            given if work == "step" or not recipe.takes_mel else torch.randn(1, recipe.mel.bands, SYNTHESIS_FRAMES) - 5
        )
        began = time.perf_counter()
        if work == "step":
            for number in range(recipe.adversarial.every):
                step(given, number)
        else:
            with torch.inference_mode():
                synthesis[work](given)
        print((time.perf_counter() - began) / (recipe.adversarial.every if work == "step" else 1), file=answers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["step", "synthesis"], help="synthesis includes streams and encoding")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return serve(options.side)
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": (errors := tempfile.TemporaryFile("w+")),  # noqa: SIM115
        "text": True,
        "bufsize": 1,
    }
    sides = [subprocess.Popen([sys.executable, __file__, "--side", side], **pipes) for side in ("ours", "peer")]

    def seconds(side, preset, work):
        print(preset, work, file=side.stdin)
        if not (answer := side.stdout.readline()):
            errors.seek(0)
            sys.exit(errors.read()[-3000:])
        return float(answer)

    for preset in options.presets:
        works = [] if options.only == "synthesis" else ["step"]
        if options.only != "step":
            works += ["synthesis", *(work for work, presets in FURTHER.items() if preset in presets)]
        for work in works:
            rounds = WARM_UPS + options.repeats * (1 if work in ("step", "stream") else 2)
            times = [[seconds(side, preset, work) for side in sides] for _ in range(rounds)][WARM_UPS:]
            own, theirs = map(median, zip(*times, strict=True))
            print(f"{preset:13} {work:10} ours {own:7.3f} s   peer {theirs:7.3f} s   {theirs / own:.2f}x", flush=True)
    return None


if __name__ == "__main__":
    main()
