"""This computer, as the `local` provider finds it: its memory, its NVIDIA GPUs and its vLLM."""

import csv
import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple, NoReturn

from servefit.catalog import Catalog, Gpu, Machine
from servefit.fit.engines import parse_version
from servefit.problems import InputError
from servefit.spec.stack import Spec

NAME = "this computer"
VISIBLE = "CUDA_VISIBLE_DEVICES"
QUERY = "index,uuid,name,memory.total,memory.reserved,memory.free,compute_cap,mig.mode.current"
NO_DEVICES = 6  # nvidia-smi's exit status
ANSWER_S = 60
DESCRIBE_IT = f"Describe what the server gets under `catalog.machines`, with the name `{NAME}`."


class Card(NamedTuple):
    index_: str
    uuid: str
    name: str
    total_mib: str
    reserved_mib: str
    free_mib: str
    capability: str
    mig: str


@dataclass(frozen=True)
class Computer:
    machine: Machine
    env: dict[str, str] = field(default_factory=dict)  # gives the server the very GPUs that were checked
    free_gib: float | None = None  # of the fullest GPU
    engine_version: str | None = None


def find_computer(spec: Spec) -> Computer:
    import psutil  # only the local provider pays for the import

    machine = Machine(NAME, None, None, 0, psutil.cpu_count() or 1, psutil.virtual_memory().total / 2**30)
    if spec.inference.engine != "vllm":
        return Computer(machine)
    is_described = spec.catalog and NAME in map(str.lower, spec.catalog.machines)
    cards = [] if is_described else _visible_cards({**os.environ, **spec.inference.env})
    if not cards:
        return Computer(machine, engine_version=_vllm_version())
    return Computer(
        machine=replace(machine, gpu=_gpu_of(cards), gpu_count=len(cards)),
        env={VISIBLE: ",".join(card.index_ for card in cards), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
        free_gib=min(int(card.free_mib) for card in cards) / 1024,
        engine_version=_vllm_version(),
    )


def _fail(message: str) -> NoReturn:
    raise InputError.at("cluster.provider", message, code="local-gpus")


def _visible_cards(env: Mapping[str, str]) -> list[Card]:
    chosen = env.get(VISIBLE)
    if chosen in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    cards = _listed_cards()
    if chosen is None:
        return cards
    picked = []
    for word in dict.fromkeys(map(str.strip, chosen.split(","))):
        named = [
            c for c in cards if word == c.index_ or (word.startswith("GPU-") and c.uuid.startswith(word))
        ]
        if len(named) != 1:
            _fail(f"{VISIBLE} names {word!r}, but nvidia-smi lists {_names(cards)}. Use those numbers.")
        picked += named
    return picked


def _listed_cards() -> list[Card]:
    command = ["nvidia-smi", f"--query-gpu={QUERY}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=ANSWER_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        said = str(error)
    else:
        rows = list(filter(None, csv.reader(done.stdout.splitlines(), skipinitialspace=True)))
        if done.returncode == NO_DEVICES:
            return []
        if not done.returncode and all(len(row) == len(Card._fields) for row in rows):
            return [Card(*row) for row in rows]
        said = " ".join((done.stdout + done.stderr).split())[:300]
    _fail(f'nvidia-smi failed: {said} Repair the driver, or set {VISIBLE}="" to serve on the CPU.')


def _gpu_of(cards: list[Card]) -> Gpu:
    for card in cards:
        if card.mig == "Enabled":
            _fail(
                f"{_names([card])} is split by MIG, so its memory is not what the server gets. {DESCRIBE_IT}"
            )
        if not (
            card.total_mib + card.reserved_mib + card.free_mib + card.capability.replace(".", "")
        ).isdigit():
            _fail(f"nvidia-smi does not give the memory of {_names([card])}. {DESCRIBE_IT}")
    if len({card.name for card in cards}) > 1:
        _fail(
            f"the GPUs differ: {_names(cards)}. Choose those of one kind with {VISIBLE} in `inference.env`."
        )
    # CUDA, and so vLLM, sees what the driver does not reserve.
    memory_mib = min(int(card.total_mib) - int(card.reserved_mib) for card in cards)
    gpu = Gpu(cards[0].name.removeprefix("NVIDIA "), memory_mib, float(cards[0].capability))
    for known in Catalog().gpus.values():
        if known.capability == gpu.capability and abs(known.memory_mib / memory_mib - 1) < 0.02:
            return replace(gpu, sequences=known.sequences, batched_tokens=known.batched_tokens)
    return gpu


def _names(cards: list[Card]) -> str:
    return ", ".join(f"GPU {card.index_} ({card.name})" for card in cards) or "no GPU"


def _vllm_version() -> str | None:
    """Reads the version from the package beside the program, since `vllm --version` takes many seconds."""
    program = shutil.which("vllm")
    folders = Path(program).resolve().parent.parent.glob("lib/python*/*-packages") if program else ()
    found = next(iter(distributions(name="vllm", path=list(map(str, folders)))), None)
    release = parse_version(found.version) if found else None
    return ".".join(map(str, release)) if release else None
