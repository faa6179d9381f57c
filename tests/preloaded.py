"""What the server in commands.py imports once, for all the processes that it forks."""

from hydra.core.plugins import Plugins

from babylm.process import import_for_good

Plugins.instance()
import_for_good(
    *("torch._dynamo", "lightning", "matplotlib.figure", "matplotlib.backends.backend_svg", "scipy.stats", "wandb"),
    *("transformers.modeling_utils", "transformers.models.auto.modeling_auto"),
    *("transformers.models.auto.tokenization_auto", "babylm.models.modeling_gpt_bert", "babylm.tokenization.loading"),
    *("babylm.cli.command", "babylm.cli.ranks", "babylm.config.text", "babylm.reporting.conclusion"),
)
