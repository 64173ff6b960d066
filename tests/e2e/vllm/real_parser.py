"""Runs in vLLM's Python. Prints today's table of flags, then answers each line of JSON with the parser's reading."""

import contextlib
import io
import json
import sys

from scripts.vllm_flags import load_parsers, table_text

answers, sys.stdout = sys.stdout, sys.stderr
vllm, serve = load_parsers()

from vllm.entrypoints.common import cli_args  # noqa: E402 - after the platform is set

DESTS = {name: action.dest for name, action in serve._option_string_actions.items()}


def reading(command):
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said), contextlib.redirect_stdout(said):
            args = vllm.parse_args(command[1:])
            cli_args.validate_parsed_serve_args(args)
            if not args.tool_parser_plugin and not args.reasoning_parser_plugin:
                cli_args.validate_api_server_args(args)
    except (Exception, SystemExit) as error:
        return {"error": f"{error!r} {said.getvalue()[-300:]}"}
    values = {name: getattr(args, dest, None) for name, dest in DESTS.items()}
    return {"model": args.model_tag or args.model, "values": values}


serve.print_usage = vllm.print_usage = lambda file=None: None  # saves time only
print(json.dumps(table_text(serve)), file=answers, flush=True)
for line in sys.stdin:
    print(json.dumps(reading(json.loads(line)), default=lambda _: "(object)"), file=answers, flush=True)
