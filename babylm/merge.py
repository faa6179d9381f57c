"""python -m babylm.merge: the weighted mean of models, as a Hugging Face folder."""

from pathlib import Path

from omegaconf import DictConfig

from babylm.cli.command import command, library_call
from babylm.errors import require
from babylm.files import require_writable
from babylm.output import OutputFolder


@library_call
def merge(config: DictConfig) -> Path:
    """Returns the folder of the merged model."""
    from babylm.config.schema import MergeConfig

    settings = MergeConfig.of(config)
    models, weights = settings.models, settings.weights
    require(isinstance(models, list) and len(models) > 1, "models needs two or more: 'models=[FIRST,SECOND]'.")
    weights = [1.0] * len(models) if weights is None else weights
    require(len(weights) == len(models), f"there are {len(weights)} weights for {len(models)} models.")
    require(sum(weights), "weights are all 0.")
    output = OutputFolder(settings.output_dir.expanduser(), "merge")
    require_writable(output.path, "output_dir")
    output.require_empty()

    from babylm.lineage.merging import merge_models
    from babylm.lineage.pretrained import OtherModel

    shares = [weight / sum(weights) for weight in weights]
    merge_models([OtherModel("models", path) for path in models], shares, output)
    return output.path


main = command("merge")(merge)

if __name__ == "__main__":
    main()
