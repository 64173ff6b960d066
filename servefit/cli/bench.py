"""`servefit bench`: the load test, against any endpoint."""

import argparse
import os
import sys

from servefit.cli.flags import add_flags, config_of, errors_in_flags, validated
from servefit.load.config.errors import RunFailed
from servefit.load.config.headers import parse_headers
from servefit.load.config.protocols import unsupported_options
from servefit.load.config.proxy import split_login
from servefit.load.config.settings import API_KEY_VARIABLE, HEADERS_VARIABLE, RunSettings
from servefit.load.config.summary import summary_lines
from servefit.load.result import Result
from servefit.problems import InputError, Problem
from servefit.spec.flags import FLAGS, GROUPS, SEARCH_KEYS, FlagNames
from servefit.spec.stack import Spec

NAMES = FlagNames(
    "bench",
    FLAGS.values(),
    {"run.target.url": "URL"} | {f"loadTest.search.{key}": f"--{key}" for key in SEARCH_KEYS},
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"Without a load, the stages have 1, 4 and 16 users. {API_KEY_VARIABLE} holds the API key, and HF_TOKEN "
        "that of a gated tokenizer."
    )
    parser.add_argument("url", metavar="URL", help="the server, with any path prefix; /v1 may be left out")
    groups = {title: parser.add_argument_group(title) for title in ("server", "prompts", "load", "output")}
    for title, group in groups.items():
        add_flags(group, GROUPS[title])
    groups["server"].add_argument(
        "--header",
        action="append",
        metavar="'NAME: VALUE'",
        help=f"to send with every request; {HEADERS_VARIABLE} takes them too, one on each line",
    )
    groups["output"].add_argument(
        "--json", action="store_true", help="print result.json in place of the table"
    )


def run(args: argparse.Namespace) -> int:
    settings = read_settings(args)
    login = split_login(getattr(args, FLAGS["--proxy"].key) or "")[1]
    _export_headers([*(args.header or []), *([login] if login else [])])
    from servefit.load.master.local import run_locally  # importing Locust patches the process

    try:
        result = run_locally(settings)
    except RunFailed as failure:
        if failure.result:  # what was measured is shown even if it could not be stored
            _show(failure.result, args.json)
            if args.json:  # standard output holds one document
                print(f"bench: {failure.cause}", file=sys.stderr)
                return 2
        raise InputError.at("bench", failure.cause, code="run-failed") from None
    _show(result, args.json)
    if result.run.status == "interrupted":
        return 130
    return 0 if result.best else 1


def _export_headers(headers: list[str]) -> None:
    """Puts the headers in the environment, so that no settings and no worker's command line hold them."""
    try:
        parse_headers(text := "\n".join(headers))
    except ValueError as error:
        raise InputError.at("--header", f"{error}.", code="invalid-value") from None
    if headers:
        os.environ[HEADERS_VARIABLE] = f"{os.environ.get(HEADERS_VARIABLE, '')}\n{text}"


def _show(result: Result, as_json: bool) -> None:
    print(result.model_dump_json() if as_json else "\n".join(summary_lines(result)))


def read_settings(args: argparse.Namespace) -> RunSettings:
    with errors_in_flags(NAMES):
        config = config_of(args)
        run, test = config.pop("run", {}), config.setdefault("loadTest", {})
        if "proxy" in test:
            test["proxy"] = split_login(test["proxy"])[0]
        spec = validated(Spec, config | {"inference": config.get("inference", {}) | {"endpoint": args.url}})
        assert spec.load_test
        inference, workload = spec.inference, spec.load_test.workload()
        target = {
            "url": inference.endpoint,
            "model": inference.served_model_name,
            "engine": inference.engine,
            "protocol": workload.protocol,
        }
        run |= {"target": run.get("target", {}) | target, "workload": workload}
        settings = validated(RunSettings, run, section="run.")
        if unsupported := unsupported_options(workload, settings.protocol, inference.engine):
            raise InputError(
                *(Problem(f"loadTest.{key}", why, code="unsupported-option") for key, why in unsupported)
            )
    return settings
