"""The pipelines of transformers, mended where they would misread one of our models.

Exports carry this file, so it imports nothing from babylm.
"""

from typing import Any

from transformers import FillMaskPipeline, TextGenerationPipeline


class NextTokenFillMaskPipeline(FillMaskPipeline):
    """For a class of transformers that has learnt to predict a mask from the position before it."""

    def _forward(self, model_inputs: Any) -> Any:
        outputs = super()._forward(model_inputs)
        outputs["logits"] = outputs["logits"].roll(1, dims=1)
        return outputs


class SpacedTextGenerationPipeline(TextGenerationPipeline):
    """transformers 5 decodes the new tokens alone, and our tokenizers drop the space before a text's first word."""

    def postprocess(self, model_outputs: Any, *args: Any, **options: Any) -> Any:
        records = super().postprocess(model_outputs, *args, **options)
        prompt, ids = model_outputs["prompt_text"], model_outputs["input_ids"]
        if not isinstance(prompt, str) or ids is None:
            return records
        decode, length = self.tokenizer.decode, ids.shape[-1]
        kind = options.get("return_type", args[0] if args else None)
        start = 0 if getattr(kind, "name", None) == "NEW_TEXT" else len(prompt)
        for record, sequence in zip(records, model_outputs["generated_sequence"][0].tolist(), strict=True):
            whole, before = (decode(part, skip_special_tokens=True) for part in (sequence, sequence[:length]))
            if isinstance(text := record.get("generated_text"), str):
                spaces = [len(part) - len(part.lstrip(" ")) for part in (whole[len(before) :], text[start:])]
                record["generated_text"] = text[:start] + " " * (spaces[0] - spaces[1]) + text[start:]
        return records
