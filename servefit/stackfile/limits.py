"""How large a stack's config may be. The load test's own limits are in `servefit.load`."""

from servefit.problems import InputError, Problem

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 40
MAX_VALUES = 20_000

TOO_LARGE = (
    f"is larger than the limit of {MAX_BYTES // 2**20} MiB or {MAX_VALUES:,} values, after YAML aliases are expanded. "
    "Keep long content in files, as with loadTest.prompts.file or inference.configFiles."
)
TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels. Check its brackets and indentation."


def texts_within_limits(value: object, path: str) -> list[str]:
    """Every key and text at any depth. It stops at the first limit, however far YAML's aliases would go on."""
    texts, letters = [], 0
    pending = [(value, 0)]
    for each, depth in pending:  # grows as it is walked
        if isinstance(each, str):
            texts.append(each)
            letters += len(each)
        elif isinstance(each, dict | list):
            items = [*each, *each.values()] if isinstance(each, dict) else each
            pending += [(item, depth + 1) for item in items]
        if depth > MAX_DEPTH or len(pending) > MAX_VALUES or letters > MAX_BYTES:
            raise InputError(Problem(path, TOO_DEEP if depth > MAX_DEPTH else TOO_LARGE, code="too-large"))
    return texts
