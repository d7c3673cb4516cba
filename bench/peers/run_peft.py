"""Loads, merges and saves as peft's manual does: run_peft.py SOURCE DESTINATION. Without those, it only imports."""

import sys

from peft import PeftModel
from transformers import AutoModelForCausalLM

if len(sys.argv) > 1:
    base = AutoModelForCausalLM.from_pretrained(f"{sys.argv[1]}/base")
    PeftModel.from_pretrained(base, f"{sys.argv[1]}/adapter").merge_and_unload().save_pretrained(sys.argv[2])
