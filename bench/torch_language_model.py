"""The model of examples/language_model.py in PyTorch, with sparse gradients for its tables."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn import functional

from examples.language_model import SOLVER, Sizes

_LSTM_WEIGHTS = {
    "of_input": "weight_ih",
    "of_hidden": "weight_hh",
    "gate_bias": "bias_ih",
    "projection": "weight_hr",
}


class TorchLanguageModel:
    """With no `samples`, it trains by the full softmax."""

    def __init__(self, sizes: Sizes, weights: Mapping[str, Any]) -> None:
        self._sizes, self._state = sizes, None
        self._lstm = torch.nn.LSTM(
            sizes.width, sizes.state, sizes.layers, dropout=sizes.dropout, proj_size=sizes.width
        )
        for layer in range(sizes.layers):
            getattr(self._lstm, f"bias_hh_l{layer}").requires_grad_(False).zero_()
            for ours, theirs in _LSTM_WEIGHTS.items():
                own = torch.from_numpy(weights[f"{ours}{layer}"])
                getattr(self._lstm, f"{theirs}_l{layer}").data.copy_(own)
        tables = weights["embedding"], weights["softmax"], weights["softmax_bias"][:, None]
        self._embedding, self._softmax, self._bias = own = [
            torch.from_numpy(table).requires_grad_() for table in tables
        ]
        self.learned = [*own, *(x for x in self._lstm.parameters() if x.requires_grad)]
        self._solver = torch.optim.Adagrad(self.learned, SOLVER["base_lr"], eps=SOLVER["delta"])

    def reset_state(self) -> None:
        self._state = None

    def step(self, x: Any, y: Any, drawn: Any = None) -> float:
        """`drawn` stands in for the sampled classes."""
        self._lstm.train()
        rows, labels = self._rows(x), torch.from_numpy(y).T.reshape(-1)
        if self._sizes.samples:
            loss = self._sampled_loss(rows, labels, drawn)
        else:
            loss = functional.cross_entropy(self._scores(rows), labels)
        self._solver.zero_grad()
        loss.backward()
        self._clip()
        self._solver.step()
        return float(loss.detach())

    def perplexity(self, batches: Iterable[tuple[Any, Any]]) -> float:
        self._lstm.eval()
        self.reset_state()
        with torch.no_grad():
            losses = [
                functional.cross_entropy(
                    self._scores(self._rows(x)), torch.from_numpy(y).T.reshape(-1)
                )
                for x, y in batches
            ]
        return math.exp(torch.stack(losses).mean())

    def _rows(self, x: Any) -> Any:
        ratio, is_training = self._sizes.dropout, self._lstm.training
        embedded = functional.embedding(torch.from_numpy(x).T, self._embedding, sparse=True)
        rows, state = self._lstm(functional.dropout(embedded, ratio, is_training), self._state)
        self._state = tuple(part.detach() for part in state)  # type: ignore[assignment]
        return functional.dropout(rows, ratio, is_training).flatten(0, 1)

    def _scores(self, rows: Any) -> Any:
        return functional.linear(rows, self._softmax, self._bias[:, 0])

    def _sampled_loss(self, rows: Any, labels: Any, drawn: Any) -> Any:
        count, span = self._sizes.samples, math.log(self._sizes.words + 1)
        if drawn is None:
            drawn = (torch.rand(count, dtype=torch.float64) * span).exp().long() - 1
        drawn = torch.as_tensor(drawn)
        used, parts = torch.cat([labels, drawn]), [len(labels), count]
        own, others = functional.embedding(used, self._softmax, sparse=True).split(parts)
        own_bias, bias = functional.embedding(used, self._bias, sparse=True)[:, 0].split(parts)
        expected = (1 / (drawn + 1)).log1p() * (count / span)
        scores = functional.linear(rows, others, bias - expected.log())
        scores = scores.masked_fill_(labels[:, None] == drawn, -math.inf)
        own_scores = (rows * own).sum(1) + own_bias
        return (torch.logaddexp(scores.logsumexp(1), own_scores) - own_scores).mean()

    def _clip(self) -> None:
        """PyTorch's own clipping takes no sparse gradient."""
        for weights in self.learned:
            weights.grad = weights.grad.coalesce() if weights.grad.is_sparse else weights.grad
        values = [x.grad.values() if x.grad.is_sparse else x.grad for x in self.learned]
        factor = SOLVER["clip_gradients"] / torch.nn.utils.get_total_norm(values)
        for own in values if factor < 1 else ():
            own.mul_(factor)
