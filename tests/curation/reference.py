"""Curation with its default settings, one row at a time and with none of the product's code."""

from collections import Counter

import pandas as pd

BLOCKED = [
    "",
    "You are an AI assistant that follows instruction extremely well. Help as much as you can.",
    "You are an AI assistant. Provide a detailed answer so user don’t need to search outside to understand the answer.",
    "You are an AI assistant. Provide a detailed answer so user don't need to search outside to understand the answer.",
    "User will you give you a task with some instruction. Your job is follow the instructions as faithfully "
    "as you can. While answering think step-by-step and justify your answer.",
    "Explain how you used the definition to come up with the answer.",
]


def _judge(row, tokenizer, response_init_token, seqlen_limit):
    """The reason to drop the row, or the finished row."""
    system, question, output = row["system_prompt"] or "", row["question"], row["response"]
    if not question or not output:
        return "missing"
    if system:
        prompt = f"<s>[INST] <<SYS>>\n{system}\n<</SYS>>\n\n{question} [/INST]"
    else:
        prompt = f"<s>[INST] {question} [/INST]"
    if not all(character.isascii() or character in "’–“”—" for character in prompt + output):
        return "characters"
    tok_input = tokenizer(prompt)["input_ids"]
    if response_init_token is not None:
        tok_input.append(response_init_token)
    tok_output = tokenizer(output)["input_ids"]
    if len(tok_input) >= seqlen_limit or len(tok_output) >= seqlen_limit:
        return "too_long"
    if len(tok_output) < 3:
        return "short_output"
    origin = row["id"].split(".")[0]
    if origin in ("niv", "t0") and system in BLOCKED:
        return "blocked_prompt"
    return {
        "id": row["id"],
        "system_prompt": system,
        "question": question,
        "output": output,
        "origin": origin,
        "input": prompt,
        "tok_input": tok_input,
        "tok_output": tok_output,
        "tok_input_length": len(tok_input),
        "tok_output_length": len(tok_output),
    }


def filter_rows(rows, tokenizer, response_init_token, seqlen_limit=1024):
    """The rows that are left, and the number dropped for each (origin, reason)."""
    kept, dropped = [], Counter()
    for row in rows:
        verdict = _judge(row, tokenizer, response_init_token, seqlen_limit)
        if isinstance(verdict, str):
            dropped[row["id"].split(".")[0], verdict] += 1
        else:
            kept.append(verdict)
    return pd.DataFrame(kept), dropped


def parts(full, total, calibration, sample_seed=1337, calibration_seed=12345):
    """Every table to write, by the last part of its name."""
    origins = {origin: full[full["origin"] == origin] for origin in sorted(set(full["origin"]))}
    each = total // len(origins)
    sampled = pd.concat([rows.sample(each, random_state=sample_seed) for rows in origins.values()])
    tables = {
        "full": full,
        **origins,
        f"sampled_{total}": sampled,
        f"calibration_{calibration}": sampled.sample(calibration, random_state=calibration_seed),
    }
    return {name: table.reset_index(drop=True) for name, table in tables.items()}
