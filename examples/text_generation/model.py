"""Greedy decoding with a causal language model, one token at a time."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Iterator

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

REMEMBERED_CONVERSATIONS = 32


class Model:
    """It keeps recent conversations' attention caches, so a next turn reads only what is new."""

    def __init__(self, name: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._network = AutoModelForCausalLM.from_pretrained(name).eval()
        self._conversations: OrderedDict[str, tuple[list[int], DynamicCache]] = OrderedDict()

    def encode(self, prompt: str, max_tokens: int) -> list[int]:
        tokens: list[int] = self._tokenizer.encode(prompt, verbose=False)
        limit = self._network.config.max_position_embeddings
        if len(tokens) + max_tokens > limit:
            raise ValueError(
                f"the prompt has {len(tokens)} tokens and max_tokens is {max_tokens}, but the model"
                f" holds {limit} in all. Shorten the prompt, or lower max_tokens."
            )
        return tokens

    def recall(self, conversation: str | None, tokens: list[int]) -> DynamicCache:
        """Takes a conversation's cache, cut back to what it has in common with these tokens."""
        if conversation is None or conversation not in self._conversations:
            return DynamicCache()
        earlier, cache = self._conversations.pop(conversation)
        common = len(os.path.commonprefix([earlier, tokens[:-1]]))
        if common == 0:
            return DynamicCache()
        if common < len(earlier):
            cache.crop(common - len(earlier))
        return cache

    def generate(
        self, tokens: list[int], max_tokens: int, cache: DynamicCache, conversation: str | None
    ) -> Iterator[str]:
        """Yields the text that each new token adds, which is empty in the middle of a character."""
        start, sent = len(tokens), 0
        tokens = list(tokens)
        for left in reversed(range(max_tokens)):
            with torch.inference_mode():
                unread = torch.tensor([tokens[cache.get_seq_length() :]])
                scores = self._network(unread, past_key_values=cache, logits_to_keep=1).logits
            tokens.append(int(scores[0, -1].argmax()))
            last = left == 0 or tokens[-1] == self._tokenizer.eos_token_id
            text = self._tokenizer.decode(
                tokens[start:], skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            whole = text if last else text.rstrip("\N{REPLACEMENT CHARACTER}")
            yield whole[sent:]
            sent = len(whole)
            if last:
                break
        if conversation is not None:
            self._conversations[conversation] = tokens[:-1], cache
            if len(self._conversations) > REMEMBERED_CONVERSATIONS:
                self._conversations.popitem(last=False)
