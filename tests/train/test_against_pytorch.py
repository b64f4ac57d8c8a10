"""Random models of embeddings, recurrent layers and attention, exported from PyTorch."""

import random

import pytest

import layoutc
from layoutc.train.storage import slot_of
from tests.train.test_gradients import assert_close_together

pytestmark = [pytest.mark.sweep, pytest.mark.filterwarnings("ignore")]


def random_model(draw, words):
    import torch
    from torch import nn

    class Recurrent(nn.Module):
        def __init__(self, width):
            super().__init__()
            kind, ways, hidden = (
                draw.choice([nn.LSTM, nn.GRU, nn.RNN]),
                draw.randint(1, 2),
                draw.randint(1, 20),
            )
            self.layers = kind(
                width, hidden, draw.randint(1, 2), batch_first=True, bidirectional=ways == 2
            )
            self.back = nn.Linear(ways * hidden, width)

        def forward(self, x):
            return self.back(self.layers(x)[0])

    class Unrolled(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.gates, self.projection = nn.Linear(2 * width, 34), nn.Linear(17, width, bias=False)

        def forward(self, x):
            states = [torch.zeros_like(x[:, 0])]
            for now in x.unbind(1):
                gate, fresh = self.gates(torch.cat([now, states[-1]], 1)).chunk(2, 1)
                states.append(self.projection(gate.sigmoid() * fresh.tanh()))
            return torch.stack(states[1:], 1)

    class Attending(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.heads, self.is_causal = draw.randint(1, 3), draw.random() < 0.5
            self.into, self.back = (
                nn.Linear(width, 3 * self.heads * 4),
                nn.Linear(self.heads * 4, width),
            )

        def forward(self, x):
            q, k, v = self.into(x).unflatten(2, (3, self.heads, 4)).permute(2, 0, 3, 1, 4)
            seen = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal)
            return x + self.back(seen.transpose(1, 2).flatten(2))

    width, kinds = draw.randint(3, 20), [Recurrent, Unrolled, Attending, nn.LayerNorm]
    layers = [draw.choice(kinds[: 4 if at else 3])(width) for at in range(draw.randint(1, 3))]
    return nn.Sequential(nn.Embedding(words, width), *layers, nn.Linear(width, words))


@pytest.mark.parametrize("seed", range(40))
def test_the_gradients_are_pytorch_s(seed, tmp_path, cuda):
    import torch

    torch.manual_seed(seed)
    draw = random.Random(seed)
    words, batch, steps = draw.randint(2, 30), draw.randint(1, 6), draw.randint(1, 7)
    model, (x, y) = random_model(draw, words), torch.randint(words, (2, batch, steps))
    torch.onnx.export(
        model, x, path := tmp_path / "model.onnx", dynamo=False, do_constant_folding=False
    )
    cuda()
    target = "cpu" if seed % 10 else "cuda:sm_80"
    trainer = layoutc.Trainer(
        path, batch=batch, class_axis=-1, target=target, base_lr=1, momentum=0.5
    )
    (loss := torch.nn.functional.cross_entropy(model.double()(x).transpose(1, 2), y)).backward()
    assert trainer.step(x.numpy(), y.numpy()) == pytest.approx(loss.item(), 1e-5)

    expected = {name: own.grad.numpy() for name, own in model.named_parameters()}
    assert sorted(trainer.trained) == sorted(expected)
    assert_close_together(
        {k: trainer._engine.read(slot_of("momentum", k)) for k in expected}, expected
    )
