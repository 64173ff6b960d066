"""Runs in SGLang's Python. Reads a JSON list of commands, and prints its flags and its parser's values for each."""

import argparse
import json
import runpy
import sys

answers, sys.stdout = sys.stdout, sys.stderr
runpy.run_path("scripts/cpu-sglang/launcher.py")

from sglang.srt.server_args import ServerArgs  # noqa: E402 - it needs the launcher's kernel library

parser = argparse.ArgumentParser(allow_abbrev=False)
ServerArgs.add_cli_args(parser)
flags = {name: action.dest for name, action in parser._option_string_actions.items()}
parsed = [vars(parser.parse_args(command[2:])) for command in json.load(sys.stdin)]
json.dump({"flags": flags, "parsed": parsed}, answers, default=str)
