"""WER, BLEU and chrF, from the libraries that define them for most readers."""

from collections.abc import Sequence

import jiwer
import sacrebleu


def score(hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Corpus-level scores in percent. Case and punctuation count."""
    said = [" ".join(text.split()) for text in hypotheses]
    meant = [" ".join(text.split()) for text in references]
    return {
        "wer": 100 * float(jiwer.wer(meant, said)),
        "bleu": sacrebleu.corpus_bleu(said, [meant], force=True).score,
        "chrf": sacrebleu.corpus_chrf(said, [meant]).score,
    }
