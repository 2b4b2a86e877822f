"""Compiled training as people run it: with dropout, checkpoints, accumulation and `Trainer`."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as f
from torch.utils.checkpoint import checkpoint

import treadle
from compiling import MODEL_ERROR, Function, compiled, computed_by_pytorch
from recurrent import assert_all_close, results_and_gradients
from support import assert_close, counting
from training import leaf
from treadle._compile.observe import observe


def seeded(seed, *call):
    torch.manual_seed(seed)
    return results_and_gradients(*call)


def test_dropout_has_eagers_masks_and_ends_no_program():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Dropout(0.3), nn.Linear(30, 9), nn.Dropout(0.5))
    x, stock = leaf(2, 3, 20, 32), copy.deepcopy(model)
    with observe() as seen:
        actual = seeded(1, treadle.optimize(model, compile=True), x)
    assert_all_close(actual, seeded(1, stock, x))
    assert len(seen.runs) == 2
    assert [node.op for node in computed_by_pytorch(seen)] == ["treadle.draw_mask.default"] * 2


def test_attention_drops_the_same_weights_in_both_passes():
    def attend(query, key, value, bias):
        return f.scaled_dot_product_attention(query, key, value, bias, dropout_p=0.25)

    query, key, bias = leaf(2, 3, 40, 32), leaf(2, 3, 32, 32), leaf(3, 40, 32)
    ours = compiled(Function(attend))
    # With the identity for values, the output is the matrix of weights.
    identity = torch.eye(32).repeat(2, 3, 1, 1).requires_grad_()
    kept = seeded(1, ours, query, key, identity, bias)[0] != 0
    assert 0.72 < kept.float().mean() < 0.78

    def with_that_mask(query, key, value, bias):
        return ((query @ key.mT / 32**0.5 + bias).softmax(-1) * kept / 0.75) @ value

    arguments = query, key, leaf(2, 3, 32, 32), bias
    with observe() as seen:
        actual = seeded(1, ours, *arguments)
    assert_all_close(actual, seeded(1, Function(with_that_mask), *arguments))
    assert [node.op for node in computed_by_pytorch(seen)] == ["treadle.draw_seed.default"]
    assert not torch.equal(actual[0], seeded(2, ours, *arguments)[0])


class Checkpointed(nn.Module):
    def __init__(self, layer, **options):
        super().__init__()
        self.layer, self.options = layer, options

    def forward(self, x):
        return checkpoint(self.layer, x, **self.options)


def gradients_of(model, x):
    torch.manual_seed(1)
    model.zero_grad()
    model(x).sin().sum().backward()
    return [parameter.grad for parameter in model.parameters()]


def test_checkpoints_repeat_the_dropout():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, batch_first=True)
    inside, x = Checkpointed(copy.deepcopy(layer), use_reentrant=False), leaf(3, 7, 16)
    expected = gradients_of(treadle.optimize(layer, compile=True), x)
    around = [Checkpointed(layer, use_reentrant=choice) for choice in (False, True)]
    for model in (*around, treadle.optimize(inside, compile=True)):
        with counting() as calls:
            assert_all_close(gradients_of(model, x), expected, MODEL_ERROR)
        assert calls["program"] >= 2


def tiny_distilbert():
    config = transformers.DistilBertConfig(
        vocab_size=50, dim=32, n_layers=1, n_heads=2, hidden_dim=64, attention_dropout=0
    )
    return transformers.DistilBertForSequenceClassification(config)


def sentences(count):
    """The label is whether the first word is odd."""
    words = torch.randint(1, 9, (count, 6), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": each, "labels": each[0] % 2} for each in words]


def losses_over_200_steps(model):
    """Each step accumulates the gradients of two batches."""
    torch.manual_seed(1)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9), []
    batches = torch.utils.data.DataLoader(sentences(400 * 8), batch_size=8)
    for number, batch in enumerate(batches):
        losses.append(model(**batch).loss)
        losses[-1].backward()
        if number % 2:
            optimizer.step()
            optimizer.zero_grad()
    return torch.stack(losses).detach()


def test_the_loss_follows_pytorchs_over_200_steps():
    model = tiny_distilbert().train()
    expected = losses_over_200_steps(copy.deepcopy(model))
    with counting() as calls:
        actual = losses_over_200_steps(treadle.optimize(model, compile=True))
    assert calls["program"] >= 800
    assert expected[-40:].mean() < expected[:40].mean() / 2
    assert_close(actual, expected, 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("bf16", [False, True])
def test_trainer(bf16, tmp_path):
    def trained(model):
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=6, gradient_accumulation_steps=2, use_cpu=True, bf16=bf16
        )
        return transformers.Trainer(model, arguments, train_dataset=sentences(96)).train()

    model = tiny_distilbert()
    expected = trained(copy.deepcopy(model))
    with counting() as calls:
        actual = trained(treadle.optimize(model, compile=True))
    assert calls["program"] >= 24
    assert actual.training_loss == pytest.approx(expected.training_loss, 1e-2 if bf16 else 1e-5)
