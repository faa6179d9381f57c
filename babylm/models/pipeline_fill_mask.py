"""The fill-mask pipeline for models that predict a mask from the position before it.

Exports carry this file, so it imports nothing from babylm.
"""

from typing import Any

from transformers import FillMaskPipeline


class NextTokenFillMaskPipeline(FillMaskPipeline):
    def _forward(self, model_inputs: Any) -> Any:
        outputs = super()._forward(model_inputs)
        outputs["logits"] = outputs["logits"].roll(1, dims=1)
        return outputs
