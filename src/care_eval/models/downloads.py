"""Finding a model's files: downloading on the submitting host, and working offline afterwards."""

from contextlib import suppress
from pathlib import Path

from care_eval.errors import UserError
from care_eval.planning.checkpoints import (
    ADAPTER_FILE,
    WEIGHT_FILES,
    has_mdlm_layout,
    has_tokenizer,
    quantised,
    read_config,
    refuse_quantised,
)
from care_eval.planning.registry import builtin_models
from care_eval.store.hub import Pin, snapshot
from care_eval.study.fingerprints import require_unchanged
from care_eval.study.layout import StorePaths
from care_eval.study.specs import ModelSpec

# No *.py: a repository's own code is never fetched.
_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja")


def download_model(model: ModelSpec, store: StorePaths | None) -> Path:
    """The model's folder, downloaded if need be. A store pins the commit; without one the hub decides."""
    folder = _download(model, store) if model.on_hub else model_folder(model, store)
    if model.family != "plugin" and _borrows_tokenizer(folder):
        _gpt2_tokenizer(offline=False)
    return folder


def require_runnable(source: str, revision: str | None) -> None:
    """Refuses a repository of the hub by its settings, before any weights are downloaded."""
    folder = snapshot(source, revision, ["*config.json", "quantization_map.json"])
    refuse_quantised(folder, source)
    if (folder / "config.json").exists():
        return
    if "gguf" in source.lower():
        raise quantised(source, "GGUF")
    if (folder / ADAPTER_FILE).exists():
        raise UserError(f"{source} is an adapter. Run `hf download {source} --local-dir FOLDER`, and give that folder.")


def require_adapter(model: ModelSpec) -> None:
    if model.soft_masking and model.adapter is None:
        raise UserError(f"{model.name} has no published weights. Give {model.name}=ADAPTER_FOLDER.")


def tokenizer_folder(folder: Path, adapter: str | None = None) -> Path:
    if adapter is not None and has_tokenizer(Path(adapter)):
        return Path(adapter)
    return _gpt2_tokenizer(offline=True) if _borrows_tokenizer(folder) else folder


def _borrows_tokenizer(folder: Path) -> bool:
    """MDLM's checkpoints ship none, and use GPT-2's."""
    return read_config(folder).get("model_type") == "mdlm" and not any(folder.glob("tokenizer*.json"))


def _gpt2_tokenizer(offline: bool) -> Path:
    gpt2 = builtin_models()["gpt2"]
    return snapshot(str(gpt2.source), gpt2.revision, _SMALL_FILES, offline=offline)


def _download(model: ModelSpec, store: StorePaths | None) -> Path:
    def fetch(revision: str | None) -> Path:
        require_runnable(str(model.source), revision)
        for weights in WEIGHT_FILES:
            folder = snapshot(str(model.source), revision, [*_SMALL_FILES, weights])
            if any(folder.glob(weights)):
                refuse_quantised(folder, str(model.source))
                return folder
        raise UserError(f"{model.source} holds no weights that transformers can read. Check the name.")

    return fetch(model.revision) if store is None else Pin(store, str(model.source), model.revision).download(fetch)


def model_folder(model: ModelSpec, store: StorePaths | None) -> Path:
    """The folder of a model that is local or already downloaded. Uses no network."""
    if model.fingerprint is not None:
        require_unchanged(Path(str(model.source)), model.code or model.fingerprint, model.files)
        return Path(str(model.source))
    return snapshot(str(model.source), resolved_revision(model, store), _SMALL_FILES, offline=True)


def is_downloaded(model: ModelSpec, store: StorePaths) -> bool:
    revision = resolved_revision(model, store)
    for weights in WEIGHT_FILES:
        with suppress(UserError):
            folder = snapshot(str(model.source), revision, [*_SMALL_FILES, weights], offline=True)
            if any(folder.glob(weights)):
                return True
    return False


def resolved_revision(model: ModelSpec, store: StorePaths | None) -> str:
    """The commit of a downloaded model, or the fingerprint of a local one."""
    if not model.on_hub:
        return model.fingerprint or "built in"
    revision = model.revision if store is None else Pin(store, str(model.source), model.revision).revision
    return revision or "main"


def require_known_packing(model: ModelSpec, store: StorePaths) -> None:
    """A study is planned before the hub's files are here, so only a name can tell it that such a model is packed."""
    if not model.on_hub or model.family != "auto" or model.packed is not None:
        return
    config = {}
    # Stored samples outlive their model.
    with suppress(UserError):
        config = read_config(model_folder(model, store))
    if has_mdlm_layout(config):
        raise UserError(
            f"{model.name} has MDLM's layout, and so may have learned from packed documents. If it has, write "
            f"mdlm-owt={model.source}. Or give it an entry under models, with packed: true or packed: false."
        )
