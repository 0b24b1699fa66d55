"""Four small models and synthetic data that each can learn. Needs torch."""

import torch
from torch import nn

CLASSES, WORDS, LENGTH = 8, 320, 8


def _seeded(seed):
    return torch.Generator().manual_seed(seed)


def images(seed, count):
    random = _seeded(seed)
    shapes, labels = torch.randn(CLASSES, 3, 6, 6, generator=random), torch.arange(count) % CLASSES
    return 0.5 + 0.2 * shapes[labels] + torch.randn(count, 3, 6, 6, generator=random), labels


def sentences(seed, count):
    """Each word has its usual successor. The rest follow Zipf's law, so most batches lack most words."""
    random, frequency = _seeded(seed), torch.arange(1.0, WORDS + 1) ** -1.3
    successor = torch.multinomial(frequency, WORDS, True, generator=random)
    text = torch.multinomial(frequency, count * (LENGTH + 1), True, generator=random).view(count, -1)
    for at in range(LENGTH):
        usual = torch.rand(count, generator=random) < 0.6
        text[usual, at + 1] = successor[text[usual, at]]
    return text[:, :-1], text[:, 1:]


def features(seed, count):
    random = _seeded(seed)
    rows, rule = torch.randn(count, 24, generator=random), torch.randn(24, CLASSES, generator=random)
    return rows, (rows.tanh() @ rule + torch.randn(count, CLASSES, generator=random)).argmax(1)


class Convolutional(nn.Sequential):
    def __init__(self, dropout):
        super().__init__(
            *(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.Conv2d(8, 24, 3, bias=False), nn.BatchNorm2d(24), nn.ReLU()),
            *(nn.Flatten(), nn.Dropout(dropout), nn.Linear(96, CLASSES)),
        )


class Recurrent(nn.Module):
    cell = nn.LSTM

    def __init__(self, dropout):
        super().__init__()
        self.words, self.rnn = nn.Embedding(WORDS, 14), self.cell(14, 12, batch_first=True)
        self.drop, self.decoder = nn.Dropout(dropout), nn.Linear(12, WORDS)

    def forward(self, text):
        return self.decoder(self.drop(self.rnn(self.words(text))[0]))


class Gated(Recurrent):
    cell = nn.GRU


class Transformer(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(WORDS, 16), nn.Parameter(0.02 * torch.randn(LENGTH, 16))
        self.block = nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=True, norm_first=True)
        self.ln_f, self.lm_head = nn.LayerNorm(16), nn.Linear(16, WORDS, bias=False)
        self.wte.weight = self.lm_head.weight
        self.register_buffer("mask", torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))

    def forward(self, text):
        return self.lm_head(self.ln_f(self.block(self.wte(text) + self.wpe, self.mask, is_causal=True)))


class FineTuned(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        # Like a downloaded backbone, it is the same in every process.
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.backbone = nn.Sequential(nn.Linear(24, 48), nn.GELU(), nn.Linear(48, 40))
        self.backbone.requires_grad_(False)
        self.head = nn.Sequential(
            nn.LayerNorm(40), nn.Linear(40, 32), nn.ReLU(), nn.Dropout(dropout), nn.Linear(32, CLASSES)
        )

    def forward(self, rows):
        return self.head(self.backbone(rows))


# The model, its data and the size of a batch.
TASKS = {
    "cnn": (Convolutional, images, 16),
    "lstm": (Recurrent, sentences, 8),
    "gru": (Gated, sentences, 8),
    "transformer": (Transformer, sentences, 8),
    "finetune": (FineTuned, features, 32),
}
