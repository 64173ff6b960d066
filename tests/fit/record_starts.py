"""Records what the real vLLM makes of every preset, on a stand-in for each generation of GPU.

    scripts/get-vllm
    python -m tests.fit.record_starts [GPU...]

vllm-commands.csv gets each planned command with the settings that vLLM's config builder ends up with.
vllm-kernels.csv gets, for each kind of model and cache, the attention backends that vLLM picks when it builds
the model, or its error. vLLM is asked only what the files do not answer yet, so after changing a preset's config or
the stand-in, delete the rows that it affects. All the rows of one GPU take about two minutes.
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from servefit.engines.vllm import VLLM
from servefit.fit import VLLM_VERSION
from servefit.problems import InputError
from tests.fit.helpers import CATALOG
from tests.fit.preset_files import write_preset
from tests.stacks import ROOT, TOKEN, config_of, plan_of

PYTHON = Path.home() / ".cache/servefit/vllm/bin/python"
COMMANDS, KERNELS = (Path(__file__).with_name(f"vllm-{name}.csv") for name in ("commands", "kernels"))
# One GPU for each generation, with the machines to try in turn.
MACHINES = {
    "T4": ("g4dn.4xlarge", "g4dn.metal"),
    "A100-80GB": ("a2-ultragpu-1g", "a2-ultragpu-8g"),
    "L4": ("g2-standard-8", "g2-standard-96"),
    "H200": ("a3-ultragpu-8g",),
    "B200": ("a4-highgpu-8g",),
    "RTX-PRO-6000": ("g4-standard-48", "g4-standard-384"),
}
SETTINGS = ("max_model_len", "dtype", "kv_cache_dtype", "max_num_seqs", "max_num_batched_tokens")
ADDRESS_FLAGS = ("--host", "--port", "--served-model-name", "--master-addr")
ERROR_LENGTH = 160
MOST_NODES = 2


def plan_for(preset, machine, nodes):
    inference = {"preset": preset}
    if CATALOG.presets[preset].private:
        inference["preset"] = {"name": preset, "accessMode": "private", "image": "example.com/weights:1"}
    if VLLM.needs_own_code(CATALOG.presets[preset].model):
        inference["extraArgs"] = ["--trust-remote-code"]
    sections = {
        "cluster": {"provider": "kubernetes"},
        "resource": {"instanceType": machine, "count": nodes},
        "inference": inference,
        "hfToken": TOKEN,
    }
    return plan_of(config_of(sections))


def flags_of(plan):
    """The planned command without the model and the addresses, which differ from stack to stack."""
    words = plan.server.record.command[3:]
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not {before, word} & {*ADDRESS_FLAGS}
    ]


def planned_commands(gpu):
    """A row for each preset that `check` passes on some machine with this GPU."""
    sizes = [*((machine, 1) for machine in MACHINES[gpu]), (MACHINES[gpu][-1], MOST_NODES)]
    for preset in CATALOG.presets:
        for machine, nodes in sizes:
            try:
                flags = flags_of(plan_for(preset, machine, nodes))
            except InputError:
                continue
            yield {"gpu": gpu, "preset": preset, "machine": machine, "nodes": nodes, "flags": " ".join(flags)}
            break


def kinds_of_model():
    """The smallest preset of each kind. Presets of one kind differ only in sizes that no kernel depends on."""
    kinds = {}
    for preset in sorted(CATALOG.presets.values(), key=lambda each: each.model.weights_gib):
        model = preset.model
        heads = frozenset(each.values for layer in model.stack for each in layer.attention)
        whole_items = bool(model.encoders and model.encoders.whole_item_tokens)
        kind = (model.model_type, model.quantization, heads, whole_items, bool(model.experts), model.pooling)
        kinds.setdefault(kind, preset)
    return sorted(kinds.values(), key=lambda each: each.name)


def kernel_questions(gpu):
    for preset in kinds_of_model():
        model = preset.model
        defaults_to_fp8 = model.is_sparse or (model.quantization and model.quantization.fp8_cache)
        for cache in ("auto", "fp8", "fp8_e5m2", *(["bfloat16"] if defaults_to_fp8 else [])):
            yield {"gpu": gpu, "preset": preset.name, "cache": cache}


def ask_vllm(gpu, cases, folder):
    device = CATALOG.gpus[gpu]
    described = {"name": gpu, "capability": device.capability, "memory_mib": device.memory_mib}
    questions, answers = folder / "questions.json", folder / "answers.json"
    questions.write_text(json.dumps({"gpu": described, "cases": cases}))
    subprocess.run([PYTHON, ROOT / "scripts/cpu-vllm/ask_vllm.py", questions, answers], check=True)
    found = json.loads(answers.read_bytes())
    for answer in found["answers"]:
        error = answer.get("error", "").replace(f"{folder}/", "")[:ERROR_LENGTH]
        yield answer | {"vllm": found["version"], "error": error}


def read_rows(file):
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def replace_rows(file, gpu, rows):
    kept = [row for row in read_rows(file) if row["gpu"] != gpu]
    with file.open("w", encoding="utf-8", newline="") as lines:
        writer = csv.DictWriter(lines, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(kept + rows, key=lambda row: (row["preset"], [*MACHINES].index(row["gpu"]))))


def unanswered(file, questions):
    """Fills in the answers that the file has from this release of vLLM, and returns the other questions."""
    keys = [*questions[0]]
    known = {tuple(row[key] for key in keys): row for row in read_rows(file) if row["vllm"] == VLLM_VERSION}
    for question in questions:
        question |= known.get(tuple(str(question[key]) for key in keys), {})
    return [question for question in questions if "vllm" not in question]


def record(gpu, folder):
    commands, kernels = list(planned_commands(gpu)), list(kernel_questions(gpu))
    new_commands, new_kernels = unanswered(COMMANDS, commands), unanswered(KERNELS, kernels)
    cases = [
        {"words": [f"{folder}/{row['preset']}", *row["flags"].split()], "build": False}
        for row in new_commands
    ]
    for row in new_kernels:
        flags = ["--kv-cache-dtype", row["cache"], "--allow-deprecated-quantization"]
        cases.append({"words": [f"{folder}/{row['preset']}", *flags], "build": True})
    answers = ask_vllm(gpu, cases, folder) if cases else ()
    for row, answer in zip(new_commands, answers, strict=False):
        row |= {key: answer.get(key, "") for key in ("vllm", *SETTINGS, "error")}
    for row, answer in zip(new_kernels, answers, strict=True):
        answer["backends"] = " ".join(answer.get("backends", ()))
        row |= {key: answer.get(key, "") for key in ("vllm", "kv_cache_dtype", "backends", "error")}
    replace_rows(COMMANDS, gpu, commands)
    replace_rows(KERNELS, gpu, kernels)
    rejected = sum(bool(row["error"]) for row in commands)
    print(f"{gpu}: {len(cases)} new answers. vLLM rejects {rejected} of {len(commands)} commands.")


def main(*gpus):
    with tempfile.TemporaryDirectory() as folder:
        for name, preset in CATALOG.presets.items():
            write_preset(preset.model, Path(folder, name))
        for gpu in gpus or MACHINES:
            record(gpu, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
