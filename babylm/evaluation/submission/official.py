"""What the challenge asks for, and what it has published."""

from typing import NamedTuple

_SCORER = "github.com/babylm-org/babylm-eval"
DATA_SET = "eval_data=babylm downloads it from huggingface.co/datasets/BabyLM-community/BabyLM-2026-Strict-Evals"
LEADERBOARD = "https://huggingface.co/spaces/BabyLM-community/BabyLM-Leaderboard-2026"
_IN_CLONE, _THEN = f"in strict/ of a clone of {_SCORER}", "Then add strict/evaluation_data to eval_data=[...]"
_PIQA = f"{_IN_CLONE}, run `python evaluation_pipeline/global_piqa/dl.py`. {_THEN}"
_EWOK = (
    f"accept the terms at huggingface.co/datasets/ewok-core/ewok-core-1.0, and {_IN_CLONE}, run `python -m "
    "scripts.download_evals`, `python -m nltk.downloader punkt_tab` and `python -m "
    f"evaluation_pipeline.ewok.dl_and_filter`. {_THEN}"
)
_FAST_EWOK = (
    f"{_IN_CLONE}, run `python -m scripts.download_evals`, and unpack evaluation_data/fast_eval/ewok_fast.zip with the "
    f"password in the README there. {_THEN}"
)


class Track(NamedTuple):
    corpus_words: int
    words_seen: int

    @property
    def milestones(self) -> list[str]:
        millions = (*range(1, 10), *range(10, 100, 10), *range(100, 1001, 100))
        return [f"chck_{count}M" for count in millions if count * 1_000_000 <= self.words_seen]


TRACKS = {"strict_small": Track(10_000_000, 100_000_000), "strict": Track(100_000_000, 1_000_000_000)}
TRACKS["multilingual"] = TRACKS["strict"]
MOST_EPOCHS = 10


class OfficialSet(NamedTuple):
    # In the file to upload.
    key: str
    column: str
    subtasks: int
    rows: int
    where: str = DATA_SET


# By the name of their folder. The final model is scored on the first, and each milestone on the second.
_WHOLE = {
    "global_piqa_parallel": OfficialSet("global_piqa_parallel", "global_piqa", 103, 103, _PIQA),
    "global_piqa_nonparallel": OfficialSet("global_piqa_nonparallel", "global_piqa", 100, 100, _PIQA),
    "reading": OfficialSet("reading", "reading", 1, 1726),
}
FULL_SETS = {
    "blimp_filtered": OfficialSet("blimp", "blimp", 67, 59875),
    "supplement_filtered": OfficialSet("blimp_supplement", "supplement", 5, 5218),
    "ewok_filtered": OfficialSet("ewok", "ewok", 11, 7618, _EWOK),
    "entity_tracking": OfficialSet("entity_tracking_filtered", "entity_tracking", 18, 6780),
    "comps": OfficialSet("comps", "comps", 4, 91028),
} | _WHOLE
FAST_SETS = {
    "blimp_fast": OfficialSet("blimp", "blimp", 67, 13400),
    "supplement_fast": OfficialSet("blimp_supplement", "supplement", 5, 250),
    "ewok_fast": OfficialSet("ewok", "ewok", 11, 1100, _FAST_EWOK),
    "entity_tracking_fast": OfficialSet("entity_tracking_filtered", "entity_tracking", 6, 2238),
} | _WHOLE
SETS = FULL_SETS | FAST_SETS | {"aoa": OfficialSet("aoa", "aoa", 504, 8005)}

NLP = ("blimp", "supplement", "ewok", "entity_tracking", "comps", "global_piqa", "glue")
HUMAN = ("reading", "aoa")
AVERAGES = {"nlp_average": NLP, "human_average": HUMAN, "overall": NLP + HUMAN}

# GPT-2 is from the scorer's README at commit 3d57ddc. Its entity tracking there is left out: that was measured with
# the items that have "nothing" in an option, which the challenge has since dropped. The entry is from the leaderboard.
BASELINES = {
    "strict_small": {
        "GPT-2 baseline": {"blimp": 65.08, "supplement": 57.25, "comps": 51.81}
        | {"boolq": 65.87, "multirc": 64.52, "rte": 60.43, "mrpc": 83.49, "qqp": 60.86, "mnli": 49.80},
        "An entry of July 2026": dict(zip(NLP, (67.20, 56.01, 56.07, 28.45, 53.57, 39.67, 69.79), strict=True))
        | {"reading": 5.42, "aoa": 0.0, "nlp_average": 52.97, "human_average": 2.71, "overall": 41.80},
    },
    "strict": {
        "GPT-2 baseline": {"blimp": 74.53, "supplement": 65.00, "comps": 55.85}
        | {"boolq": 67.46, "multirc": 63.90, "rte": 56.83, "mrpc": 84.35, "qqp": 70.73, "mnli": 59.94},
    },
}
