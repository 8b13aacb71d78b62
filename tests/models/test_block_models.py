import json
import shutil

import pytest
from support.loading import checkpoint

from care_eval.errors import UserError
from care_eval.models.loading.families import family_of
from care_eval.study.specs import ModelSpec


@pytest.mark.parametrize("name", ["Qwen3-0.6B-diffusion-bd3lm-v0.1", "BD3-LM_run/checkpoint-9", "bd3lm/snapshots/0a"])
@pytest.mark.parametrize("family", ["auto", "a2d_qwen3"])
def test_a_folder_is_refused_by_its_name(family_folder, tmp_path, name, family):
    folder = shutil.copytree(family_folder("a2d_qwen3"), tmp_path / name)
    with pytest.raises(UserError, match=r"bd3lm in the name.*block-diffusion"):
        checkpoint(folder, family=family)
    assert checkpoint(folder.rename(tmp_path / "mdlm"), family=family).family_name == "a2d_qwen3"


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ("dllm-hub/Qwen2.5-Coder-0.5B-Instruct-diffusion-bd3lm-v0.1", {}),
        ("lab/tuned", {"_name_or_path": "dllm-hub/Qwen3-0.6B-diffusion-bd3lm-v0.1"}),
        *(("lab/own", {"architectures": [name]}) for name in ("SDARForCausalLM", "LLaDA2MoeModelLM", "BD3LM")),
        ("lab/own", {"architectures": ["Fast_dLLM_QwenForCausalLM"]}),
    ],
)
def test_so_is_a_hub_id_a_descendant_and_an_architecture(family_folder, source, changes):
    folder = family_folder("a2d_qwen2")
    with pytest.raises(UserError, match="block-diffusion"):
        family_of(
            ModelSpec(name="own", source=source), folder, json.loads((folder / "config.json").read_text()) | changes
        )
