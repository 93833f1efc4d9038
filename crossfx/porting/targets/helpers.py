"""What a port defines for itself where its target has no direct spelling, by name."""

import ast

_PADDLE = '''
def attention(query, key, value, **options):
    """Attention with the heads ahead of the length. Paddle's own has them behind it."""
    query, key, value = (x.transpose([0, 2, 1, 3]) for x in (query, key, value))
    context = F.scaled_dot_product_attention(query, key, value, **options)
    return context.transpose([0, 2, 1, 3])


def masked_attention(query, key, value, mask, **options):
    """A query that may see no key gives zeros, where Paddle's own gives NaN."""
    if mask.dtype == paddle.bool:
        mask = paddle.zeros(mask.shape, query.dtype).masked_fill(~mask, -math.inf)
    is_blind = (mask == -math.inf).all(axis=-1, keepdim=True)
    mask = mask.masked_fill(is_blind, 0)
    context = attention(query, key, value, attn_mask=mask, **options)
    return context.masked_fill(is_blind, 0)


def with_fixed_padding(rows, ids, padding_idx):
    """Keeps gradients from the padding's row. Paddle's padding_idx would zero it."""
    return paddle.where((ids == padding_idx).unsqueeze(-1), rows.detach(), rows)


class PaddedEmbedding(nn.Embedding):
    """An embedding whose row for padding is read like any other, but never trained."""

    def __init__(self, num_embeddings, embedding_dim, padding_idx):
        super().__init__(num_embeddings, embedding_dim)
        self.fixed_row = padding_idx

    def forward(self, ids):
        return with_fixed_padding(super().forward(ids), ids, self.fixed_row)


def frozen_layer_norm(x, shape, weight, bias=None, epsilon=1e-5):
    """With a weight that is not trained, Paddle's own passes back a wrong gradient."""
    x = F.layer_norm(x, shape, epsilon=epsilon) * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


class FrozenLayerNorm(nn.LayerNorm):
    def forward(self, x):
        shape = self._normalized_shape
        return frozen_layer_norm(x, shape, self.weight, self.bias, self._epsilon)


def mean_cross_entropy(logits, labels, ignore_index=-100):
    """The mean over the labels that count. Paddle's own may count ignored ones too."""
    total = F.cross_entropy(logits, labels, ignore_index=ignore_index, reduction="sum")
    return total / (labels != ignore_index).astype(total.dtype).sum()


def channel_dropout(x, rate, training):
    """Drops whole channels, whatever the number of axes."""
    return F.dropout(x, rate, axis=[0, 1], training=training)


def sliding_windows(x, axis, size, step, dilation=1):
    """As Tensor.unfold, whose gradient is wrong where windows overlap."""
    starts = paddle.arange(0, x.shape[axis] - (size - 1) * dilation, step)
    index = starts.unsqueeze(1) + paddle.arange(size) * dilation
    windows = x.index_select(index.flatten(), axis).unflatten(axis, [-1, size])
    return windows.moveaxis(axis + 1, -1)


def fmod(x, y):
    """The remainder with the sign of x, where % gives it the sign of y."""
    return paddle.sign(x) * (paddle.abs(x) % paddle.abs(y))


def trunc_divide(x, y):
    """Division that rounds toward zero, where // rounds down."""
    return paddle.sign(x) * paddle.sign(y) * (paddle.abs(x) // paddle.abs(y))


def scatter_rows(x, index, updates, reduce="assign"):
    """A copy of x in which row index[i] takes in updates[i]."""
    index = index.clip(0, x.shape[0] - 1).reshape([-1] + [1] * (x.ndim - 1))
    dtype = "int32" if x.dtype == paddle.bool else x.dtype
    result = x.astype(dtype).put_along_axis(
        index.expand(updates.shape), updates.astype(dtype), 0, reduce, broadcast=False
    )
    return result.astype(x.dtype)


def freeze(layer):
    for parameter in layer.parameters():
        parameter.trainable = False
'''

_PADDLE_NORMS = '''
class HalfFrozenBatchNorm{rank}D(nn.BatchNorm{rank}D):
    """Paddle's own trains its weight and bias both, or else neither."""

    def forward(self, x):
        x = F.batch_norm(
            x,
            self._mean,
            self._variance,
            training=self.training,
            momentum=self._momentum,
            epsilon=self._epsilon,
            data_format=self._data_format,
            use_global_stats=self._use_global_stats,
        )
        shape = [-1] + [1] * (x.ndim - 2) * self._data_format.startswith("NC")
        x = x if self.weight is None else x * self.weight.reshape(shape)
        return x if self.bias is None else x + self.bias.reshape(shape)


class AveragingBatchNorm{rank}D(nn.BatchNorm{rank}D):
    """Its running statistics are the plain average over all the batches so far."""

    batches_seen = 0

    def forward(self, x):
        if self.training:
            self.batches_seen += 1
            self._momentum = 1 - 1 / self.batches_seen
        return super().forward(x)
'''

_TORCH = '''
def channel_dropout(x, rate, training):
    """Drops whole channels, whatever the number of axes."""
    return torch.feature_dropout(x, rate, training)
'''

_SUPPRESSION = '''
def box_area(boxes, pixel):
    sides = boxes[:, 2:] - boxes[:, :2]
    return (sides + pixel).prod(1).masked_fill((sides < 0).any(1), 0)


def box_overlaps(box, others, kind):
    """Intersection over union. In "pixels" a side counts both of its ends."""
    pixel = int(kind == "pixels")
    low = {lib}.maximum(box[:, :2], others[:, :2])
    high = {lib}.minimum(box[:, 2:], others[:, 2:])
    is_apart = (others[:, :2] > box[:, 2:]) | (others[:, 2:] < box[:, :2])
    is_apart = high <= low if kind == "plain" else is_apart
    shared = (high - low + pixel).prod(1)
    union = box_area(box, pixel) + box_area(others, pixel) - shared
    return (shared / union).masked_fill(is_apart.any(1), 0)


def nms_mask(boxes, groups, threshold, kind="plain"):
    """Which boxes survive, when each that does removes the later ones of its group."""
    order = {lib}.arange(len(boxes)).to(groups)
    kept = order >= 0
    for index in range(len(boxes)):
        if kept[index]:
            overlaps = box_overlaps(boxes[index : index + 1], boxes, kind)
            is_rival = (order > index) & (groups == groups[index])
            kept = kept & (~is_rival | (overlaps <= threshold))
    return kept
'''

_FROZEN_NORM = '''
class FrozenBatchNorm{rank}d(nn.BatchNorm{rank}d):
    """Uses its running statistics in training too, and never updates them."""

    def __init__(self, channels, **options):
        super().__init__(channels, **options)
        self.training = False

    def train(self, mode=True):
        return self
'''


def _definitions(source: str, for_each_rank: str) -> dict[str, str]:
    source += "".join(for_each_rank.format(rank=rank) for rank in (1, 2, 3))
    return {
        definition.name: ast.get_source_segment(source, definition) or ""
        for definition in ast.parse(source).body
        if isinstance(definition, ast.FunctionDef | ast.ClassDef)
    }


PADDLE_HELPERS = _definitions(_PADDLE + _SUPPRESSION.format(lib="paddle"), _PADDLE_NORMS)
TORCH_HELPERS = _definitions(_TORCH + _SUPPRESSION.format(lib="torch"), _FROZEN_NORM)
