"""What the rest of the config needs to know about a generator, without importing torch."""

import inspect
import operator
from collections.abc import Callable
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, ValidationInfo, model_validator

from vocoderlib.config.base import Settings, Sizes
from vocoderlib.config.plugins import (
    CUSTOM_GENERATORS,
    GENERATOR_SETTINGS,
    Maker,
    Registry,
    SomeMaker,
    check_options,
    import_generator_files,
    registering_module,
)
from vocoderlib.config.strides import strides_like
from vocoderlib.errors import ConfigError

Rates = Annotated[list[Annotated[int, Field(ge=2)]], Field(min_length=1, max_length=16)]
GENERATOR_CLASSES = Registry[Maker]("generator kind")


class GeneratorSettings(Settings):
    """A subclass gives `kind` a default, which is its name in configs. Its other fields are the network's arguments."""

    kind: str
    takes_mel: ClassVar[bool] = True
    """False for a codec, which takes audio."""
    own_losses: ClassVar[tuple[str, ...]] = ()
    """The losses that its training pass returns."""
    supports_muon: ClassVar[bool] = False
    """Whether it has matrices for Muon to update."""
    validation_error_falls: ClassVar[bool] = True
    """Whether the mel error falls as it learns, so that early stopping can go by it."""
    training_only: ClassVar[tuple[str, ...]] = ()
    """The fields that no tensor depends on, and that may therefore change when a run is resumed."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "kind" in inspect.get_annotations(cls):
            GENERATOR_SETTINGS.add(cls.kind_name(), cls, registering_module())

    @classmethod
    def kind_name(cls) -> str:
        return str(cls.model_fields["kind"].default)

    def fitted_to(self, hop: int) -> dict[str, Any]:
        """The changes to these settings that make `hop` samples a frame."""
        return {}

    @property
    def hop(self) -> int | None:
        """Output samples a frame, where strides fix it. None takes the mel's hop."""
        return None

    @property
    def input_hop(self) -> int | None:
        """Input samples a frame, where that differs from `hop`."""
        return None

    def loss_names(self) -> tuple[str, ...]:
        return self.own_losses

    def registration(self) -> tuple[Registry[Maker], str]:
        """Where its network's class is registered, and under which name."""
        return GENERATOR_CLASSES, self.kind

    def check_registered(self) -> None:
        """Before any work, refuse a network that is missing, or that takes other arguments."""
        if GENERATOR_SETTINGS.origin(self.kind) is None:  # it is built in, and looking would import torch
            return
        if self.kind not in GENERATOR_CLASSES.entries():
            settings = type(self).__name__
            raise ConfigError(
                f"{settings} has no network. Put `@vocoderlib.register_generator({settings})` on its class."
            )
        check_options(GENERATOR_CLASSES.get(self.kind), self.arguments(), "model.generator", leading=1)

    def arguments(self) -> dict[str, Any]:
        """For the network's constructor, after the mel."""
        return self.model_dump(exclude={"kind"})


class CustomSettings(GeneratorSettings):
    """For a generator that was registered by name, with no settings class of its own."""

    kind: Literal["custom"] = "custom"
    name: str
    """The name given to `vocoderlib.register_generator`."""
    options: dict[str, Any] = {}
    """Keyword arguments for it."""

    def check_registered(self) -> None:
        check_options(CUSTOM_GENERATORS.get(self.name), self.options, "model.generator", leading=1)

    def loss_names(self) -> tuple[str, ...]:
        return tuple(getattr(CUSTOM_GENERATORS.entries().get(self.name), "own_losses", ()))

    def registration(self) -> tuple[Registry[Maker], str]:
        return CUSTOM_GENERATORS, self.name

    def arguments(self) -> dict[str, Any]:
        return self.options


def register_generator(name_or_settings: str | type[GeneratorSettings]) -> Callable[[SomeMaker], SomeMaker]:
    """Decorate a `Generator`, or any torch module that turns mels into audio.

    Under a name, it is built as `Module(mel_spec, **options)` from `{kind: custom, name: ..., options: ...}`.
    Under a settings class, it has that class's `kind`, and is built from its fields.
    """
    if isinstance(name_or_settings, str):
        return CUSTOM_GENERATORS.decorator(name_or_settings)
    return GENERATOR_CLASSES.decorator(name_or_settings.kind_name())


def parse_generator(given: Any, info: ValidationInfo) -> GeneratorSettings:
    """The settings class is picked by `kind`."""
    if isinstance(given, GeneratorSettings):
        return given
    if not isinstance(given, dict) or not isinstance(kind := given.get("kind"), str):
        raise ValueError("give a mapping with a `kind`, such as {kind: hifigan}")
    if kind not in GENERATOR_SETTINGS.entries():
        import_generator_files()
    if kind not in GENERATOR_SETTINGS.entries():
        raise ValueError(GENERATOR_SETTINGS.complaint(kind))
    return GENERATOR_SETTINGS.get(kind).model_validate(given, context=info.context)


class UpsamplerSettings(GeneratorSettings):
    """The shape that HiFi-GAN, BigVGAN and NeMo's codec share."""

    channels: PositiveInt = 512
    """Width before the first upsampling; each stage halves it."""
    rates: Rates = [8, 8, 2, 2]
    """Upsampling strides. Their product is the hop."""
    block_kernels: Sizes = [3, 7, 11]
    """A residual block of each of these kernels follows every stage."""
    block_dilations: list[Sizes] = [[1, 3, 5]] * 3
    """The dilations of each block."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.channels < (least := 2 ** len(self.rates)):
            raise ValueError(f"{len(self.rates)} stages halve the channels to nothing: use at least {least}")
        if len(self.block_kernels) != len(self.block_dilations):
            raise ValueError("block_kernels and block_dilations must be equally long")
        if any(kernel % 2 == 0 for kernel in self.block_kernels):
            raise ValueError("block_kernels must be odd")
        kernels = getattr(self, "kernels", None)
        if kernels and (len(kernels) != len(self.rates) or any(map(operator.lt, kernels, self.rates))):
            raise ValueError("give one of `kernels` for each of `rates`, and no smaller than it")
        return self

    def fitted_to(self, hop: int) -> dict[str, Any]:
        rates = strides_like(self.rates, hop)
        # The official code pads evenly, so an odd stride needs an odd kernel to be exported to it.
        return {"rates": rates, "kernels": [2 * rate + rate % 2 for rate in rates]}

    @property
    def hop(self) -> int:
        return prod(self.rates)
