import pytest

from babylm.training.callbacks import exporting


@pytest.fixture(scope="session")
def elders(lab, tmp_path_factory):
    """Finished runs by objective, which share a tokenizer. Their milestones are 200 words apart."""
    root, made = tmp_path_factory.mktemp("elders"), {}

    def elder(objective):
        if objective not in made:
            model = {"clm": ["model=rotary_tiny"], "gpt_bert": ["objective.mntp_ratio=1"]}.get(objective, [])
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(exporting, "_MILLION", 200)
                made[objective] = lab.whole(root / objective, f"objective={objective}", *model)
        return made[objective]

    return elder
