"""`--help`, from the same template as Hydra's own, which spends a second on listing its plugins' groups."""

from pathlib import Path
from string import Template

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf, open_dict


def help_text(conf: Path, config_name: str, overrides: list[str]) -> str:
    with initialize_config_dir(str(conf), version_base="1.3"):
        config = compose(config_name, overrides, return_hydra_config=True)
    template = Template(config.hydra.help.template)
    groups = [
        f"{group}: {', '.join(sorted(file.stem for file in (conf / group).glob('*.yaml')))}\n"
        for group in config.hydra.runtime.choices
        if (conf / group).is_dir()
    ]
    with open_dict(config):
        del config["hydra"]
    return template.substitute(CONFIG=OmegaConf.to_yaml(config), APP_CONFIG_GROUPS="".join(sorted(groups)))
