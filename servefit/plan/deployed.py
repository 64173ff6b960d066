"""What a stack last deployed, and the changes to it that are refused."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from servefit.problems import Diagnostics, InputError
from servefit.spec.stack import GuardedField, Spec

_POOL_SHAPE: tuple[GuardedField, ...] = (
    *("instanceType", "count", "zones", "diskSize"),
    *("spot", "reservation", "flexStart"),
)
_SECTIONS: dict[str, tuple[GuardedField, ...]] = {
    "cluster": ("provider", "location", "existing", "network", "subnet", "privateNodes"),
    "resource": (*_POOL_SHAPE, "labelSelector", "existingPool"),
    "inference": ("preset", "model", "template", "endpoint"),
}
_UNRECORDED = {"reservation": None, "flexStart": False}  # by the versions that lacked these keys
# Lists the varied keys of an experiment, whose variants are each planned as if none had run before.
VARIANT_VARIABLE = "SERVEFIT_VARIANT"
_SWITCHES = ("template", "endpoint")  # these may change, but not appear or vanish


class Deployed(BaseModel):
    """Stored in Pulumi's state, so its fields are a file format."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    version: Literal[1] = 1
    guarded: dict[str, Any]
    # What the plan chose for itself. It stands when prices or defaults change.
    auto_machine: bool = False
    disk_gib: int | None = None
    asked_launch: dict[str, Any] = {}
    launch: dict[str, Any] = {}
    image: str | None = None
    server: dict[str, Any] = {}
    cloud: dict[str, Any] = {}
    stable_revision: str | None = Field(None, exclude=True)  # stored apart, once it has served

    @classmethod
    def read(cls, stored: str) -> "Deployed":
        try:
            return cls.model_validate_json(stored)
        except ValidationError:
            message = "this stack was deployed by a newer servefit; upgrade servefit to change it"
            raise InputError.at("state", message, code="newer-format") from None

    @classmethod
    def from_stashes(cls, inputs: Mapping[str, Any], instance: str) -> "Deployed | None":
        """Reads the record from the inputs of the state's Stash resources, by name."""
        if (stored := inputs.get(f"{instance}-deployed")) is None:
            return None
        return cls.read(stored).model_copy(update={"stable_revision": inputs.get(f"{instance}-serving")})

    def without_choices(self) -> "Deployed":
        """Keeps what stands in the cloud, and forgets which model, machine and options were chosen."""
        gpu_pool = {"gpu": {"name": self.cloud["gpu"]["name"]}} if "gpu" in self.cloud else {}
        return Deployed(
            guarded={name: value for name, value in self.guarded.items() if name in _SECTIONS["cluster"]},
            server=self.server,
            cloud=self.cloud | gpu_pool,
            stable_revision=self.stable_revision,
        )

    def has(self, **values: object) -> bool:
        return all(self.guarded.get(name) == value for name, value in values.items())


def guarded_values(spec: Spec, decided: Mapping[GuardedField, object]) -> dict[str, Any]:
    """Returns each protected field as it was `decided`, or else as it was written."""
    values: dict[str, Any] = {}
    for section, names in _SECTIONS.items():
        written = getattr(spec, section).model_dump(mode="json")
        values |= {name: decided.get(name, written[name]) for name in names}
    values |= {name: values[name] is not None for name in _SWITCHES}
    return values | {"privateNodes": values["privateNodes"] is not False, "zones": sorted(values["zones"])}


def guard(
    spec: Spec, before: Deployed, now: Mapping[str, Any], diagnostics: Diagnostics, lost_gpus: bool = False
) -> None:
    # A disk that the plan sized changes only along with the machine.
    exempt = {*spec.allow_changes, *(() if spec.resource.disk_size else ("diskSize",))}
    exempt |= set(_POOL_SHAPE if lost_gpus else ())  # there is nothing left to give up
    earlier = (_UNRECORDED if "spot" in before.guarded else {}) | before.guarded
    for section, names in _SECTIONS.items():
        for name in names:
            old, new = earlier.get(name, now[name]), now[name]
            if old != new and name not in exempt:
                diagnostics.error(
                    f"{section}.{name}",
                    f"{_change(name, old, new)} Restore it, destroy the stack first, or accept that the "
                    f"server and its GPUs may be replaced with `servefit:allowChanges: [{name}]`.",
                    code="change-not-allowed",
                )


def _change(name: str, old: object, new: object) -> str:
    if name in _SWITCHES:
        return f"cannot be {'added to' if new else 'removed from'} a deployed stack."
    before, after = ("unset" if value is None else json.dumps(value) for value in (old, new))
    return f"cannot change on a deployed stack: it was {before} and is now {after}."
