"""Puts multiple-choice questions to any pydantic-ai model, with a cache and a cap on what they cost."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from labwarden.errors import BadInput, Error, needs_extra
from labwarden.ledger.keys import write_durably

if TYPE_CHECKING:
    from pydantic_ai.models import Model

LONGEST_REPLY = 1024  # tokens, with room for models that reason before they answer
_BYTES_PER_TOKEN = 2  # prose runs near 4, so this errs on the dear side


class OverCap(Error):
    """The next question could pass the cap, so it was not asked."""


class NoAnswer(Error):
    """The model replied, but not with one of the choices."""


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "labwarden" / "judge"


class Asker:
    """`max_cost` is in US dollars, and binds where the model's price is known. `max_tokens` always binds."""

    def __init__(
        self,
        model: str | Model,
        *,
        max_cost: float = 1.0,
        max_tokens: int = 1_000_000,
        cache: Path | None = None,
    ) -> None:
        try:
            from pydantic_ai.exceptions import UserError
            from pydantic_ai.models import infer_model
        except ImportError:
            raise needs_extra("A model", "pydantic-ai", "models") from None
        try:
            self.model = infer_model(model)
        except (UserError, ValueError, ImportError) as error:
            reason = str(error).partition(". ")[0].rstrip(".")
            raise BadInput(f"Cannot use {model!r}: {reason}. Models are named PROVIDER:MODEL.") from None
        self.name = f"{self.model.system}:{self.model.model_name}"
        self.max_cost, self.max_tokens, self.cache = max_cost, max_tokens, cache or default_cache()
        self.cost, self.tokens, self.asked, self.remembered = 0.0, 0, 0, 0
        # `run_sync` fails on a notebook's running loop, and the model's connections belong to one loop.
        self._thread = ThreadPoolExecutor(1)

    def choose(self, instructions: str, data: object, choices: Sequence[object]) -> tuple[Any, str]:
        """One of `choices`, and the model's reason. `data` goes as JSON, apart from the instructions."""
        prompt = json.dumps(data, ensure_ascii=False).encode(errors="replace").decode()
        question = json.dumps([self.name, self.model.base_url, instructions, prompt, list(choices)])
        entry = self.cache / f"{hashlib.sha256(question.encode()).hexdigest()}.json"
        try:
            choice, reason = json.loads(entry.read_bytes())
        except (OSError, ValueError, TypeError):
            choice = reason = None
        if choice in choices:
            self.remembered += 1
        else:
            choice, reason = self._ask(instructions, prompt, choices)
            self._store(entry, [choice, reason])
        return choice, str(reason)

    def account(self) -> str:
        price = (
            "its price is unknown, so only the token cap applies" if self._price(1, 1) is None else f"${self.cost:.4f}"
        )
        return (
            f"Asked {self.name} {self.asked} questions ({self.tokens:,} tokens; {price}); "
            f"{self.remembered} more were cached."
        )

    def _ask(self, instructions: str, prompt: str, choices: Sequence[object]) -> tuple[Any, str]:
        from pydantic import Field, create_model
        from pydantic_ai import Agent, NativeOutput
        from pydantic_ai.exceptions import AgentRunError, UnexpectedModelBehavior
        from pydantic_ai.settings import ModelSettings
        from pydantic_ai.usage import RunUsage

        most_input = len(f"{instructions}{prompt}{choices}".encode()) // _BYTES_PER_TOKEN + 200
        if self.tokens + most_input + LONGEST_REPLY > self.max_tokens:
            raise OverCap(f"the cap of {self.max_tokens:,} tokens (--max-tokens)")
        if self.cost + (self._price(most_input, LONGEST_REPLY) or 0) > self.max_cost:
            raise OverCap(f"the cap of ${self.max_cost:g} (--max-cost)")
        one_of: Any = Literal[tuple(choices)]
        answer = create_model(
            "Answer",
            reason=(str, Field(description="One sentence.", json_schema_extra={"maxLength": 300})),
            choice=(one_of, ...),
        )
        native = self.model.profile.get("supports_json_schema_output")
        agent: Agent[None, Any] = Agent(
            self.model,
            instructions=instructions,
            output_type=NativeOutput(answer) if native else answer,
            retries=0,
        )
        usage, settings = RunUsage(), ModelSettings(max_tokens=LONGEST_REPLY)
        try:
            output = self._thread.submit(agent.run_sync, prompt, usage=usage, model_settings=settings).result().output
        except UnexpectedModelBehavior as error:
            raise NoAnswer(error.message) from None
        except AgentRunError as error:
            raise Error(f"{self.name} failed: {error} Run again; the answers so far are cached.") from None
        finally:
            self.asked += 1
            used = (usage.input_tokens or most_input, usage.output_tokens)
            self.tokens += sum(used)
            self.cost += float(usage.cost or self._price(*used) or 0)
        return output.choice, output.reason

    def _price(self, input_tokens: int, output_tokens: int) -> float | None:
        from genai_prices import Usage, calc_price

        try:
            usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
            return float(calc_price(usage, self.model.model_name).total_price)
        except LookupError:
            return None

    def _store(self, entry: Path, answer: list[object]) -> None:
        try:
            write_durably(entry, json.dumps(answer).encode())
        except OSError as error:
            raise Error(
                f"Cannot cache answers in {self.cache}: {error.strerror}. Set XDG_CACHE_HOME elsewhere."
            ) from None
