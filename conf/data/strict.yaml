# The 100M-word corpus of the BabyLM Challenge, downloaded from the Hugging Face Hub.
name: BabyLM-community/BabyLM-2026-Strict
