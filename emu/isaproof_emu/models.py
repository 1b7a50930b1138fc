"""The table of CPU models, and the `--cpu-model` syntax."""

import functools
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from isaproof_emu.errors import CannotServeError, WrongCallError, nearest
from isaproof_emu.features import ARM, BASELINE, ESSENTIAL, feature_named, squash, usable

HOST = "host"
MAX_LIST_LENGTH = 20_000
# qemu names its variants of one CPU with these endings.
_QEMU_VARIANT = re.compile(r"(-(notsx|ibrs|ibpb|v\d+))+$", re.IGNORECASE)


@dataclass(frozen=True)
class CpuModel:
    name: str  # With its modifiers, so that it parses back to this model.
    arch: str
    advertised: frozenset[str]
    aliases: tuple[str, ...] = ()
    vendor: str = ""
    family: int = 0
    model: int = 0
    stepping: int = 0
    brand: str = ""
    midr: int = 0
    qemu_cpu: str = ""
    sve_bits: int = 0

    @property
    def base(self) -> str:
        """The name without modifiers."""
        return self.name.partition(",")[0]

    @functools.cached_property
    def features(self) -> frozenset[str]:
        return usable(self.advertised, self.arch)

    def modified(self, modifier: str) -> "CpuModel":
        """This model after one of `+feature`, `-feature`, `feature=on|off` or `sve=BITS`."""
        key, equals, value = (part.strip().lower() for part in modifier.partition("="))
        if key == "sve" and value.isdecimal():
            return self._with_vector_length(value)
        if equals and value not in ("on", "off"):
            raise WrongCallError(
                f"{modifier[:64]!r} is no modifier. Write +FEATURE, -FEATURE or sve=BITS."
            )
        on = value == "on" if equals else key.startswith("+")
        feature = feature_named(key.lstrip("+-"), self.arch)
        if not on and feature in BASELINE[self.arch]:
            raise WrongCallError(f"{feature} cannot be removed: every {self.arch} CPU has it.")
        advertised = self.advertised | {feature} if on else self.advertised - {feature}
        if self.arch == ARM and not on:  # Linux announces no extension of a feature that is off.
            advertised = usable(advertised, ARM)
        return replace(
            self,
            name=f"{self.name},{'+' if on else '-'}{feature}",
            advertised=advertised,
            sve_bits=self.sve_bits if "sve" in advertised else 0,
        )

    def _with_vector_length(self, bits: str) -> "CpuModel":
        if "sve" not in self.features:
            raise WrongCallError(f"{self.name} has no SVE. Use max,sve={bits[:8]} or a64fx.")
        if len(bits) > 4 or int(bits) not in range(128, 2049, 128):
            raise WrongCallError("sve= is in bits: a multiple of 128, from 128 to 2048.")
        return replace(self, name=f"{self.name},sve={int(bits)}", sve_bits=int(bits))


def gaps(model: CpuModel, available: frozenset[str], provider: str) -> frozenset[str]:
    """The features to hide from the guest. Refuses a model that would lose an essential one."""
    lacking = model.features - available
    if essential := sorted(lacking & ESSENTIAL[model.arch]):
        # Switching one feature off takes those that depend on it along.
        reduced = model
        for feature in sorted(essential, key=lambda name: name not in ("avx512f", "amx_tile")):
            if feature in reduced.features:
                reduced = reduced.modified(f"-{feature}")
        raise CannotServeError(
            f"{provider} has no {', '.join(essential)}; it can serve the reduced {reduced.name}"
        )
    return lacking


@functools.cache
def named_models() -> Mapping[str, CpuModel]:
    """Every model of the table, which leaves out `host`."""
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    models: dict[str, CpuModel] = {}
    for arch, rows in table.items():
        for name, row in rows.items():
            base = models[row["base"]] if "base" in row else CpuModel("", arch, BASELINE[arch])
            added, dropped = (set(row.get(key, "").split()) for key in ("add", "drop"))
            family, model, stepping = row.get("id", (0, 0, 0))
            models[name] = CpuModel(
                name=name,
                arch=arch,
                advertised=(base.advertised | added) - dropped,
                aliases=tuple(row.get("aliases", ())),
                vendor=row.get("vendor", base.vendor),
                family=family,
                model=model,
                stepping=stepping,
                brand=row.get("brand", ""),
                midr=row.get("midr", 0),
                qemu_cpu=row.get("qemu", ""),
                sve_bits=row.get("sve", 0),
            )
    return models


@functools.cache
def _spellings() -> Mapping[str, CpuModel]:
    models = named_models().values()
    return {squash(name): model for model in models for name in (model.name, *model.aliases)}


def find_model(name: str) -> CpuModel | None:
    """The model with this name or alias, without modifiers."""
    if squash(name) == HOST:
        from isaproof_emu.host import host_model

        return host_model()
    if found := _spellings().get(squash(name)):
        return found
    if squash(name).startswith("x8664"):  # There -v5 is a level that we do not know, no variant.
        return None
    return _spellings().get(squash(_QEMU_VARIANT.sub("", name[:64])))


def parse_models(text: str) -> list[CpuModel]:
    """The models of a comma list such as `haswell,-fma,zen3,max,sve=256`, each once."""
    if len(text) > MAX_LIST_LENGTH:
        raise WrongCallError(f"The list of CPU models is over {MAX_LIST_LENGTH} characters long.")
    models: list[CpuModel] = []
    for item in filter(None, map(str.strip, text.split(","))):
        if item[0] in "+-" or "=" in item:
            if not models:
                raise WrongCallError(
                    f"{item[:64]!r} modifies the model before it, and there is none. "
                    "Write, for example, haswell,-fma."
                )
            models[-1] = models[-1].modified(item)
        elif model := find_model(item):
            models.append(model)
        else:
            names = [n.lower() for m in named_models().values() for n in (m.name, *m.aliases)]
            raise WrongCallError(
                f"{item[:64]!r} is no CPU model. Nearest: {nearest(item.lower(), [*names, HOST])}. "
                "`isaproof models` lists them all."
            )
    if not models:
        raise WrongCallError("No CPU model was named. `isaproof models` lists them.")
    return list({model.name: model for model in models}.values())


def parse_model(text: str) -> CpuModel:
    first, *others = parse_models(text)
    if others:
        raise WrongCallError(f"{text!r} names {len(others) + 1} CPU models. Give one here.")
    return first
