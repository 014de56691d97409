"""What a request costs. Prices come from the provider, or from the table that genai-prices ships."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from labwarden.errors import BadInput

Price = tuple[float, float]
SCRIPTED = ("test", "function")
_FREE_PROVIDERS = (*SCRIPTED, "ollama")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def check_price(price: Price | None) -> Price | None:
    with contextlib.suppress(TypeError):
        if price is None or (len(price) == 2 and all(0 <= amount < math.inf for amount in price)):
            return price
    raise BadInput(f"A price is (input, output) in usd a million tokens, such as (2.5, 10), not {price!r}.")


@dataclass
class Tariff:
    model: str
    provider: str | None = None
    url: str | None = None
    #: The user's own figures, which win over all others.
    price: Price | None = None

    def listed(self, context: Mapping[str, object] | None = None, **counts: int) -> float | None:
        """By the server's address, or else by the provider's name. `context` holds such things as the service tier."""
        import genai_prices

        for key, value in (("provider_api_url", self.url), ("provider_id", self.provider)):
            # Some servers report more cached tokens than tokens, which is a ValueError.
            with contextlib.suppress(LookupError, ValueError):
                if value:
                    where: Any = {key: value, "price_context": context}
                    return float(genai_prices.calc_price(genai_prices.Usage(**counts), self.model, **where).total_price)
        return None

    @cached_property
    def _is_listed(self) -> bool:
        return self.listed(input_tokens=1) is not None

    @property
    def is_free(self) -> bool:
        is_own = self.provider in _FREE_PROVIDERS or urlsplit(self.url or "").hostname in _THIS_MACHINE
        return is_own and not self._is_listed

    @property
    def is_known(self) -> bool:
        return self.price is not None or self.is_free or self._is_listed

    def cost(self, tokens_in: int, tokens_out: int, usd: float | None = None) -> dict[str, float]:
        """`usd` is the library's figure for a reply. An estimate has none."""
        if self.price is not None:
            usd = (tokens_in * self.price[0] + tokens_out * self.price[1]) / 1e6
        elif usd is None and self._is_listed:
            usd = self.listed(input_tokens=tokens_in, output_tokens=tokens_out)
        return {"tokens": float(tokens_in + tokens_out), **({} if usd is None else {"usd": usd})}
