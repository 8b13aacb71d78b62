"""Downloading a model on the submitting host, because compute nodes are often offline."""

from pathlib import Path

from care_eval.models.downloads import download_model, resolved_revision
from care_eval.planning.checkpoints import require_autoregressive
from care_eval.store.manifests import write_manifest
from care_eval.store.revisions import Pin
from care_eval.study.layout import Layout
from care_eval.study.specs import ModelSpec


def fetch_model(layout: Layout, model: ModelSpec, role: str, manifest: Path) -> None:
    """Download a model, and record its commit in the store."""
    folder = download_model(model, layout.store)
    if role == "evaluator":
        require_autoregressive(folder, model.name)
    details = {"model": model.model_dump(mode="json"), "revision": resolved_revision(model, layout.store)}
    pins = [Pin(layout.store, str(model.source), model.revision).path] if model.on_hub else []
    write_manifest(manifest, layout.store, pins, details)
