"""Finds the facts of a model, a draft or an adapter: in a preset, or in its own files."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from servefit.catalog import Catalog, Model, ModelError, model_from_config, read_model
from servefit.catalog.hub import read_checkpoint

ANY_SIZE_GIB = 2**20


@dataclass(frozen=True)
class ModelFiles:
    catalog: Catalog
    root: Path = field(default_factory=Path.cwd)  # where relative paths start
    token: str | None = None  # for Hugging Face

    def place(self, name: str) -> str:
        """Returns a folder's full path, and any other name as it is."""
        folder = self.root / os.path.expanduser(name)  # noqa: PTH111 - Path's raises for an unknown ~user
        return str(folder) if name and os.path.isdir(folder) else name  # noqa: PTH112 - never raises

    def model(self, name: str, revision: str | None) -> Model:
        """Reads a Hugging Face id, with no network if a preset covers it, or a folder. Raises ModelError."""
        for preset in () if revision else self.catalog.presets.values():
            if preset.repo.lower() == name.lower():
                return replace(preset.model, name=name)
        return read_model(self.place(name), self.token, revision)

    def head(self, name: str, revision: str | None) -> Model:
        """Reads an EAGLE head. Its files often lack tables that its config describes, so their size stands."""
        checkpoint, gated = read_checkpoint(place := self.place(name), self.token, revision)
        # As `speculators` nests it.
        layer = checkpoint.config.get("transformer_layer_config", checkpoint.config)
        if not isinstance(layer, dict):
            raise ModelError(f"the config of {place} describes no layers. Name an EAGLE head.")
        if width := checkpoint.config.get("target_hidden_size"):
            layer = layer | {"target_hidden_size": width}
        return replace(
            model_from_config(place, place, layer, ANY_SIZE_GIB, gated), weights_gib=checkpoint.gib
        )
