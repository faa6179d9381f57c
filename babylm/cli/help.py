"""`--help`, from the same template as Hydra's own, which spends a second on listing its plugins' groups."""

from string import Template

from omegaconf import OmegaConf, open_dict

from babylm.config import CONF
from babylm.config.composing import compose_with_hydra


def help_text(config_name: str, overrides: list[str]) -> str:
    config = compose_with_hydra(config_name, overrides)
    template = Template(config.hydra.help.template)
    groups = [
        f"{group}: {', '.join(sorted(file.stem for file in (CONF / group).glob('*.yaml')))}\n"
        for group in config.hydra.runtime.choices
        if (CONF / group).is_dir()
    ]
    with open_dict(config):
        del config["hydra"]
    return template.substitute(CONFIG=OmegaConf.to_yaml(config), APP_CONFIG_GROUPS="".join(sorted(groups)))
