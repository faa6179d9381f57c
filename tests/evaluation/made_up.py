"""Reading times, ages of acquisition and GLUE rows in the challenge's formats."""

import csv
import json
import math
import random

from tests.evaluation.support import write_rows

SENTENCES = ["Tom fed the hens at dawn today.", "A wet dog ran up our hill.", "She set six red cups on it."]
SENTENCES += ["We all saw him win twice.", "Old maps fade in the sun."]
TIMES = ["RTfirstfix", "RTfirstpass", "RTgopast", "RTrightbound", "self_paced_reading_time"]
WORDS = ["ball", "dog", "milk", "shoe"]


def write_table(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


def reading_rows():
    chance, rows = random.Random(0), []
    for words in map(str.split, SENTENCES):
        for place in range(1, len(words)):
            row = {"item": " ".join(words[:place]), "word": words[place], "context_length": place}
            row |= {"Subtlex_log10": chance.uniform(2, 14), "length": len(words[place])}
            row |= {name: chance.uniform(100, 400) for name in TIMES}
            before = {"prev_word": words[place - 1], "prev_item": " ".join(words[: place - 1])}
            rows.append(row | before | {"prev_length": len(words[place - 1])})
    return rows


def shares(month):
    """Half of the children know the word at `month`."""
    return {str(age): 1 / (1 + math.exp(-0.4 * (age - month))) for age in range(16, 31)}


def write_aoa(folder, months=None):
    months = months or {word: 19 + 2 * index for index, word in enumerate(WORDS)}
    write_table(folder / "cdi_human.csv", [{"word": word, **shares(month)} for word, month in months.items()])
    contexts = {word: [{"context": " Look at the "}, {"context": "I want a big"}] for word in months}
    (folder / "cdi_childes.json").write_text(json.dumps(contexts, indent=1))
    return folder


FIELDS = {
    "boolq": ("question", "passage"),
    "multirc": ("question", "answer", "paragraph"),
    "rte": ("sentence1", "sentence2"),
    "wsc": ("span1_text", "span2_text", "text"),
    "mrpc": ("sentence1", "sentence2"),
    "qqp": ("question1", "question2"),
    "mnli": ("premise", "hypothesis"),
}


def glue_rows(task, count, seed):
    """The last letter gives the label away."""
    chance, rows = random.Random(seed), []
    for _ in range(count):
        label = chance.randrange(3 if task == "mnli" else 2)
        texts = {name: "".join(chance.choices("abc ", k=chance.randint(1, 9))) + "xyz"[label] for name in FIELDS[task]}
        rows.append(texts | {"label": label})
    return rows


def write_glue(folder, tasks=FIELDS, train=33, valid=10):
    for task in tasks:
        write_rows(folder / f"{task}.train.jsonl", glue_rows(task, train, 1))
        write_rows(folder / f"{task}.valid.jsonl", glue_rows(task, valid, 2))
    return folder
