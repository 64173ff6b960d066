"""Reads the model that a stack names, with its engine's arguments, and says where its weights come from."""

from dataclasses import dataclass, field, replace

from servefit.catalog import Catalog, Model, ModelError, ModelNotFound, Quantization
from servefit.catalog.architectures import model_from_checkpoint
from servefit.catalog.hub import files_to_serve, read_checkpoint
from servefit.engines.args import COMMAND, EXTRA_ARGS, SKIP_FIT, ArgsReader, ParsedArgs
from servefit.engines.model_files import ModelFiles
from servefit.fit import EngineArgs
from servefit.fit.feature_memory import download_gib
from servefit.fit.weights import as_loaded
from servefit.load.config.places import is_bucket
from servefit.plan.applicability import engine_of
from servefit.plan.context import Context, Stack
from servefit.plan.model.user_template import check_template
from servefit.plan.model.weights import COPIED_WEIGHTS, MODEL, Copy, copied_folders, is_mounted, is_on_volume
from servefit.problems import Diagnostics, did_you_mean
from servefit.spec.buckets import folder_at
from servefit.spec.inference import Inference, PresetChoice
from servefit.spec.kserve import MODELS
from servefit.spec.units import GIB

SOURCES = ("preset", "model", "template", "endpoint")
UNKNOWN_TOKEN = "unknown"  # stands for one that another resource will give
PRIVATE_WEIGHTS = "/workspace/weights"


@dataclass(frozen=True)
class Unread:
    name: str
    gib: float | None = None
    gated: bool = False


@dataclass(frozen=True)
class Source:
    """Empty for a template or an endpoint, which bring their own model."""

    model: Model | None = None  # also None for one that `skipFit` serves unread
    hub_id: str | None = None  # set when the server downloads the weights
    weights: str = ""  # that id, or a path in the container
    min_gpus: int = 1
    unread: Unread | None = None  # what is known of that model
    args: ParsedArgs = field(default_factory=ParsedArgs)
    copy: Copy | None = None  # set when the pod copies the weights from a bucket
    on_volume: bool = False

    @property
    def launch(self) -> EngineArgs:
        return self.args.launch

    @property
    def loaded(self) -> Model | None:
        return self.model and as_loaded(self.model, self.launch.features)

    @property
    def pooling(self) -> str | None:
        return self.launch.features.pooling(self.loaded)

    @property
    def name(self) -> str | None:
        known = self.model or self.unread
        return known.name if known else None

    @property
    def stored_gib(self) -> float | None:
        """The size of the weights, with those of a draft and of adapters."""
        if self.model:
            return download_gib(self.model, self.launch.features)
        return self.unread.gib if self.unread else None

    @property
    def on_disk_gib(self) -> float | None:
        """The part of `stored_gib` that a pod keeps on its node's disk."""
        if not self.copy and not self.on_volume:
            return self.stored_gib
        others = download_gib(self.model, self.launch.features) - self.model.weights_gib if self.model else 0
        return others + (self.copy.gib if self.copy else 0)

    @property
    def gated(self) -> bool:
        known = self.model or self.unread
        return bool(known and known.gated)

    @property
    def served_name(self) -> str | None:
        return self.hub_id or self.name


def plan_served(context: Context, *, served: bool = True) -> Source | None:
    """Returns None after an error in the model. One that is only sized, not `served`, needs no way to its weights."""
    source, inference = _find_model(context, served), context.spec.inference
    if inference.template is not None or inference.endpoint is not None:
        return source
    if context.computer:
        inference = inference.model_copy(update={"engine_version": context.computer.engine_version})
    files = ModelFiles(context.catalog, context.stack.root, hub_token(context))
    known = source or Source()
    reader = ArgsReader(inference, engine_of(context.spec), known.model, files, context.diagnostics)
    args = reader.read(known.weights)
    _check_adapters(context, files)
    if served and (speculation := args.launch.features.speculation) and speculation.draft:
        _check_draft(context, COMMAND if args.command else EXTRA_ARGS, speculation.draft)
    return source and replace(source, args=args)


def _check_adapters(context: Context, files: ModelFiles) -> None:
    for index, adapter in enumerate(context.spec.inference.adapters):
        path = f"inference.adapters[{index}]"
        if adapter.image and context.computer:
            message = "`local` runs no images. Give the adapter's folder as `model`."
            context.diagnostics.error(f"{path}.image", message, code="weights-unreachable")
        if adapter.model and files.place(adapter.model).startswith("/") and not context.computer:
            message = (
                f"the server cannot see the folder {adapter.model} on this computer. Mount it with `data` or "
                "`dataDirs` and give its `path` in the container, or put it in an `image`."
            )
            context.diagnostics.error(f"{path}.model", message, code="weights-unreachable")


def _check_draft(context: Context, path: str, draft: Model) -> None:
    if draft.gated:
        _require_token(context, draft.repo)
    if is_bucket(draft.repo):
        message = (
            "a server takes only its model from a bucket. Name the draft's Hugging Face id, or mount it."
        )
        context.diagnostics.error(path, message, code="weights-unreachable")
    is_seen = context.computer or is_mounted(context.spec.inference, draft.repo)
    if draft.repo.startswith("/") and not is_seen:
        message = (
            f"the server cannot see the draft's folder {draft.repo} on this computer. Mount it at the same path "
            "with `data` or `dataDirs`, or name a Hugging Face id."
        )
        context.diagnostics.error(path, message, code="weights-unreachable")


def _find_model(context: Context, served: bool) -> Source | None:
    inference, diagnostics = context.spec.inference, context.diagnostics
    given = [name for name in SOURCES if getattr(inference, name) is not None]
    if not given and not served:
        return Source()
    if not given and inference.storage_uri:
        return Source(weights=MODELS, on_volume=is_on_volume(inference, MODELS))
    if len(given) != 1:
        found = " and ".join(given) or "none"
        diagnostics.error(
            "inference", f"give exactly one of {', '.join(SOURCES)}; found {found}.", code="one-model-source"
        )
        return None
    if inference.preset:
        source = _from_preset(inference, context.catalog, diagnostics, inference.preset)
    elif inference.model:
        source = _from_model(context, inference.model, served)
    else:
        is_valid = inference.template is None or check_template(inference.template, diagnostics)
        return Source() if is_valid else None
    if source and (uri := inference.storage_uri):
        source = replace(
            source, weights=MODELS, hub_id=source.hub_id if uri == f"hf://{source.hub_id}" else None
        )
    if source and not source.copy and not context.computer:
        source = replace(source, on_volume=is_on_volume(inference, source.weights))
    if source and inference.skip_fit:
        message = (
            f"the fit of {source.name} was not checked. If the server does not start, its GPUs are billed "
            "all the same."
        )
        diagnostics.warn("inference.skipFit", message, code="fit-not-checked")
    if served and source and source.gated and source.hub_id and not inference.gguf:
        _require_token(context, source.hub_id)
    return source


def _from_preset(
    inference: Inference, catalog: Catalog, diagnostics: Diagnostics, choice: PresetChoice
) -> Source | None:
    private = choice.access_mode == "private"
    if private and not choice.image:
        diagnostics.error(
            "inference.preset.image",
            f"accessMode private needs your image, with the weights in {PRIVATE_WEIGHTS}.",
            code="missing-key",
        )
    if choice.image and inference.image:
        diagnostics.error(
            "inference.image", "`preset.image` is given too; keep one of them.", code="key-conflict"
        )
    preset = catalog.preset(choice.name)
    if preset is None:
        diagnostics.error(
            "inference.preset",
            f"{choice.name} is not a preset.{did_you_mean(choice.name, catalog.presets)} "
            "For any Hugging Face model, write `model: org/name` in its place.",
            code="unknown-preset",
        )
        return None
    if preset.private and not private:
        diagnostics.error(
            "inference.preset.accessMode",
            f"{preset.name} is private. Write `preset: {{name: {preset.name}, accessMode: private, image: ...}}`.",
            code="private-preset",
        )
    path = inference.weights_path or (PRIVATE_WEIGHTS if private or preset.private else None)
    return Source(
        preset.model, None if path else preset.model.repo, path or preset.model.repo, preset.min_gpus
    )


def hub_token(context: Context) -> str | None:
    secret = context.spec.hf_token
    token = secret.get_secret_value() if secret and context.stack.deploying else None
    return None if token == UNKNOWN_TOKEN else token


def _from_model(context: Context, name: str, served: bool) -> Source | None:
    if is_bucket(name):
        return _from_bucket(context, name)
    inference, folder = context.spec.inference, context.stack.path(name)
    if not folder.is_dir() and is_mounted(inference, name):
        return _from_volume(context, name)
    place = str(folder) if folder.is_dir() else name
    if not (source := _read(context, name, place, place)):
        return None
    if not folder.is_dir() and not inference.weights_path:
        return replace(source, hub_id=name, weights=name)
    if (context.computer or not served) and not inference.weights_path:
        return replace(source, weights=str(folder))
    brought = (inference.weights_path, inference.gguf, inference.command, inference.triton)
    if not any(brought) and not inference.storage_uri:
        context.diagnostics.error(
            "inference.weightsPath",
            f"the server cannot see the folder {name} on this computer. Mount the weights with `data` or "
            "`dataDirs`, and give their path in the container here.",
            code="weights-unreachable",
        )
    return replace(source, weights=inference.weights_path or "")


def _read(context: Context, name: str, place: str, model_name: str) -> Source | None:
    inference, unread = context.spec.inference, Unread(name)
    try:
        checkpoint, gated = read_checkpoint(place, hub_token(context), inference.revision)
        unread = Unread(name, checkpoint.gib, gated)
        return Source(model_from_checkpoint(model_name, model_name, checkpoint, gated))
    except ModelError as error:
        is_missing = isinstance(error, ModelNotFound)  # the server would not find it either
        if is_missing or not inference.skip_fit:
            context.diagnostics.error(
                MODEL, str(error) if is_missing else f"{error} {SKIP_FIT}", code="model-unreadable"
            )
            return None
        context.diagnostics.warn(MODEL, str(error), code="model-unreadable")
        return Source(unread=unread)


def _from_bucket(context: Context, url: str) -> Source | None:
    inference, stand_in = context.spec.inference, context.stack.bucket_stand_in
    folder = copied_folders(inference).get(MODEL)
    if folder and context.computer:
        message = "`local` reads no weights from a bucket. Copy them to a folder, and name that."
        context.diagnostics.error(MODEL, message, code="weights-unreachable")
        return None
    try:
        place = stand_in(url) if stand_in and folder_at(url) else url
        copy = Copy(folder, files_to_serve(place)) if folder else None
    except ModelError as error:
        context.diagnostics.error(MODEL, str(error), code="model-unreadable")
        return None
    source = _read(context, url, place, url)
    return source and replace(
        source, weights=COPIED_WEIGHTS if copy else inference.weights_path or "", copy=copy
    )


def _from_volume(context: Context, path: str) -> Source | None:
    inference = context.spec.inference
    if inference.skip_fit:
        return Source(unread=Unread(path), weights=inference.weights_path or path)
    context.diagnostics.error(
        MODEL,
        f"servefit cannot read {path}, which is on the server's volume. Give that path as `weightsPath`, and name "
        "here the Hugging Face id that the model came from, or a folder with its config.json and "
        f"model.safetensors.index.json. {SKIP_FIT}",
        code="model-unreadable",
    )
    return None


def _require_token(context: Context, hub_id: str) -> None:
    if context.spec.hf_token or context.spec.hf_token_from:
        return
    report = context.diagnostics.error if context.stack.deploying else context.diagnostics.warn
    report(
        "hfToken",
        f"{hub_id} is gated, so `pulumi up` needs a token. Accept its licence at https://huggingface.co/{hub_id}, "
        "then run `pulumi config set --secret servefit:hfToken`.",
        code="token-needed",
    )


def with_real_size(inference: Inference, stack: Stack, source: Source) -> Source:
    """Returns the source with the size of the GGUF file that will be served, which may be quantized."""
    file = stack.path(inference.gguf or "")
    if not source.model or not file.is_file():
        return source
    size = file.stat().st_size
    packing = Quantization("gguf", bits=min(16, 8 * size // source.model.parameters))
    return replace(source, model=replace(source.model, weights_gib=size / GIB, quantization=packing))
