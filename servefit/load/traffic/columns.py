"""What the columns of a prompt file, or the keys of its records, stand for. Pure."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from .values import plain


def _names(text: str) -> tuple[str, ...]:
    return tuple(map(plain, text.split()))


# Where a record has several names of one list, the earliest in the list wins.
CONVERSATIONS = _names("conversations conversation messages turns chat conversation_a")
QUESTIONS = _names("question instruction query problem")
PROMPTS = (
    "prompt",
    *QUESTIONS,
    *_names("text input content prompts inputs text_input user_prompt user_message questions"),
)
PASSAGES = _names("context contexts passage passages document documents article story paragraph dialogue")
PASSAGES_OF_QUESTIONS = _names("text content")  # beside `prompt`, these are more often the reply
AFTER_PROMPT = _names("input choices options")
SYSTEM = _names("system system_prompt system_message")
IMAGES = _names("image images image_url")
REPLIES = _names("completion response answer output answers solution summary highlights target targets")
REQUESTS = _names("body request request_body payload params kwargs proxy_server_request input usage")
LIMITS = _names("max_completion_tokens max_tokens max_output_tokens max_new_tokens")
OUTPUT_LENGTHS = _names(
    "output_tokens output_len output_length response_tokens generated_tokens completion_tokens "
    "num_decode_tokens output_tokens_count osl"
)
INPUT_LENGTHS = _names(
    "input_length input_len input_tokens prompt_tokens prompt_len prompt_length request_tokens "
    "context_tokens num_prefill_tokens prompt_tokens_count isl"
)
TIME = re.compile(
    "(?:timestamp|time|ts|arrival|arrivaltime|arrivedat|starttime|created|createdat|datetime)(s|ms|us|ns)?"
)

# Beside a prompt, only these go into the request: a log or a dataset has many columns of its own.
TOOLS = ("tools", "functions", "parallel_tool_calls")
NUMBERS = ("temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")
_SETTINGS = """
    add_generation_prompt add_special_tokens allowed_token_ids bad_words best_of cache_salt chat_template
    chat_template_kwargs continue_final_message dimensions encoding_format extra_body function_call
    guided_choice guided_grammar guided_json guided_regex ignore_eos include_reasoning
    include_stop_str_in_output length_penalty logit_bias min_tokens mm_processor_kwargs modalities
    prompt_cache_key prompt_logprobs reasoning_effort response_format safety_identifier service_tier
    skip_special_tokens stop stop_token_ids structured_outputs tool_choice top_k top_logprobs
    truncate_prompt_tokens verbosity web_search_options
"""
SETTINGS = (*NUMBERS, *_SETTINGS.split())
SETTINGS_OF_REQUESTS = ("n", "seed", "user", "logprobs", "echo", "suffix", "prediction", "priority", "store")
SETTING_NAMES = {plain(name): name for name in (*TOOLS, *SETTINGS, *SETTINGS_OF_REQUESTS)}
GROUPS_OF_SETTINGS = _names("params parameters kwargs sampling_params model_parameters generation_config")
SET_BY_THE_TEST = ("model", "stream", "stream_options")
BOOKKEEPING = re.compile("|.*ids?|idx|index|model|method|url|stream|streamoptions|totaltokens|usage")

Keys = tuple[str, ...]


class Layout(NamedTuple):
    """The keys of a record, as the file spells them, by their use."""

    conversations: Keys
    prompts: Keys
    before: Keys  # texts that go before the prompt
    after: Keys
    system: Keys
    history: Keys
    images: Keys
    replies: Keys
    requests: Keys  # may hold the whole request
    limits: Keys
    output_lengths: Keys
    input_lengths: Keys
    blocks: Keys
    times: Keys
    named_time_unit: str | None
    usual_time_unit: str
    settings: Keys
    groups: Keys  # may hold settings
    is_request: bool  # it has a token limit or a sampling setting, which a dataset's conversation lacks
    has_text: bool
    has_only_lengths: bool
    unused: Keys


@lru_cache(maxsize=256)
def layout_of(keys: Keys, column: str | None) -> Layout:
    by_name = {plain(key): key for key in keys}

    def find(names: Iterable[str]) -> Keys:
        return tuple(by_name[name] for name in names if name in by_name)

    def unless_named(names: Iterable[str]) -> Keys:
        return () if column else find(names)

    named = find(_named_columns(column, by_name))
    asks = "prompt" not in by_name and find(QUESTIONS)
    conversations = tuple(key for key in named if plain(key) in CONVERSATIONS) or unless_named(CONVERSATIONS)
    prompts = named[-1:] or unless_named(PROMPTS)
    before = named[:-1] or unless_named(PASSAGES + (PASSAGES_OF_QUESTIONS if asks else ()))
    times = tuple(key for name, key in by_name.items() if TIME.fullmatch(name))
    unit = TIME.fullmatch(plain(times[0])) if times else None
    is_mooncake = find(("hashids", "inputlength")) and "chatid" not in by_name
    is_request = bool(find(LIMITS) or find(map(plain, SETTINGS)))
    settings = (*TOOLS, *SETTINGS, *(SETTINGS_OF_REQUESTS if is_request or "model" in keys else ()))
    is_one_column = column and not conversations
    layout = Layout(
        conversations=conversations,
        prompts=prompts,
        before=before,
        after=unless_named(AFTER_PROMPT),
        system=find(SYSTEM),
        history=unless_named(("history",)),
        images=find(IMAGES),
        replies=find(REPLIES),
        requests=named or unless_named(REQUESTS),
        limits=find(LIMITS),
        output_lengths=find(OUTPUT_LENGTHS),
        input_lengths=unless_named(INPUT_LENGTHS),
        blocks=find(("hashids",)),
        times=times,
        named_time_unit=unit[1] if unit else None,
        usual_time_unit="ms" if is_mooncake else "s",
        settings=() if is_one_column else find(map(plain, settings)),
        groups=unless_named(GROUPS_OF_SETTINGS),
        is_request=is_request,
        has_text=bool(conversations or prompts or before),
        has_only_lengths=not (conversations or prompts or before or find(REQUESTS))
        and bool(unless_named(INPUT_LENGTHS)),
        unused=(),
    )
    used = {
        key
        for each in layout._replace(prompts=prompts[:1], requests=())
        if isinstance(each, tuple)
        for key in each
    }
    return layout._replace(
        unused=tuple(key for key in keys if key not in used and not BOOKKEEPING.fullmatch(plain(key)))
    )


def _named_columns(column: str | None, present: Iterable[str]) -> Keys:
    """`context,question` names two columns, unless one has that very name."""
    if not column:
        return ()
    present = set(present)
    if plain(column) in present:
        return (plain(column),)
    names = tuple(map(plain, column.split(",")))
    return names if present.issuperset(names) else ()


def is_header(cells: list[str], column: str | None) -> bool:
    layout = layout_of(tuple(cells), column)
    return layout.has_text or bool(layout.input_lengths or (layout.requests and len(cells) > 1))


def no_prompt(column: str | None, names: Iterable[str]) -> str:
    found = ", ".join(names)[:200] or "nothing"
    return f"found {found}, but no {column or 'prompt'!r}; set column to the name that holds the prompts"
