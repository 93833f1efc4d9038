"""One vocabulary for both frameworks, so that a test can build a model in either."""

import numpy as np
import paddle
import torch

from crossfx.runtime import frameworks
from tests.support.oracle import randomise_weights


class Kit:
    """What is spelled alike in both. `lib`, `nn` and `F` are the framework's own namespaces."""

    def __repr__(self):
        return self.name

    def randn(self, *shape, dtype="float32"):
        """Other numbers at each call, from the framework's generator, which each test seeds."""
        return self.cast(self.lib.randn(list(shape)), dtype)

    def ones(self, *shape):
        return self.lib.ones(list(shape))

    def zeros(self, *shape):
        return self.lib.zeros(list(shape))

    def of(self, *values):
        return self.tensor(list(values))


class TorchKit(Kit):
    name, lib, nn, F = "torch", torch, torch.nn, torch.nn.functional
    Module, List, seed = torch.nn.Module, torch.nn.ModuleList, staticmethod(torch.manual_seed)
    Function = torch.autograd.Function

    def linear(self, inputs, outputs, bias=True):
        return self.nn.Linear(inputs, outputs, bias=bias)

    def conv(self, inputs, outputs, kernel, bias=True, **options):
        return self.nn.Conv2d(inputs, outputs, kernel, bias=bias, **options)

    def batch_norm(self, channels, epsilon=1e-5):
        return self.nn.BatchNorm2d(channels, eps=epsilon)

    def max_pool(self, *sizes, **options):
        return self.nn.MaxPool2d(*sizes, **options)

    def avg_pool(self, *sizes, counts_padding=True):
        return self.nn.AvgPool2d(*sizes, count_include_pad=counts_padding)

    def gelu(self, x, approximate=False):
        return self.F.gelu(x, approximate="tanh" if approximate else "none")

    def lstm(self, inputs, hidden, layers=1, bidirectional=False, batch_first=True, cell="LSTM"):
        options = {"bidirectional": bidirectional, "batch_first": batch_first}
        return getattr(self.nn, cell)(inputs, hidden, layers, **options)

    def concat(self, pieces, axis):
        return torch.cat(pieces, axis)

    def permute(self, x, *order):
        return x.permute(order)

    def tensor(self, array):
        return torch.tensor(array)

    def parameter(self, array):
        return self.nn.Parameter(self.tensor(array.astype("float32")))

    def freeze(self, parameter):
        parameter.requires_grad_(False)

    def layer_at(self, model, path):
        return model.get_submodule(path)

    def cast(self, x, dtype):
        return x.to(getattr(torch, dtype))

    def cond(self, predicate, then, otherwise):
        return torch.cond(predicate, then, otherwise)

    def after_forward(self, layer, hook):
        return layer.register_forward_hook(hook)

    def clear_gradients(self, model):
        model.zero_grad()


class PaddleKit(Kit):
    name, lib, nn, F = "paddle", paddle, paddle.nn, paddle.nn.functional
    Module, List, seed = paddle.nn.Layer, paddle.nn.LayerList, staticmethod(paddle.seed)
    Function = paddle.autograd.PyLayer

    def linear(self, inputs, outputs, bias=True):
        return self.nn.Linear(inputs, outputs, bias_attr=None if bias else False)

    def conv(self, inputs, outputs, kernel, bias=True, **options):
        return self.nn.Conv2D(inputs, outputs, kernel, bias_attr=None if bias else False, **options)

    def batch_norm(self, channels, epsilon=1e-5):
        return self.nn.BatchNorm2D(channels, epsilon=epsilon)

    def max_pool(self, *sizes, **options):
        return self.nn.MaxPool2D(*sizes, **options)

    def avg_pool(self, *sizes, counts_padding=True):
        return self.nn.AvgPool2D(*sizes, exclusive=not counts_padding)

    def gelu(self, x, approximate=False):
        return self.F.gelu(x, approximate=approximate)

    def lstm(self, inputs, hidden, layers=1, bidirectional=False, batch_first=True, cell="LSTM"):
        direction = "bidirect" if bidirectional else "forward"
        return getattr(self.nn, cell)(inputs, hidden, layers, direction, time_major=not batch_first)

    def concat(self, pieces, axis):
        return paddle.concat(pieces, axis)

    def permute(self, x, *order):
        return x.transpose(order)

    def tensor(self, array):
        return paddle.to_tensor(array)

    def parameter(self, array):
        start = self.nn.initializer.Assign(array.astype("float32"))
        return paddle.create_parameter(array.shape, "float32", default_initializer=start)

    def freeze(self, parameter):
        parameter.stop_gradient = True

    def layer_at(self, model, path):
        return dict(model.named_sublayers())[path]

    def cast(self, x, dtype):
        return x.astype(dtype)

    def cond(self, predicate, then, otherwise):
        return paddle.static.nn.cond(predicate, then, otherwise)

    def after_forward(self, layer, hook):
        return layer.register_forward_post_hook(hook)

    def clear_gradients(self, model):
        model.clear_gradients(set_to_zero=False)


TORCH, PADDLE = KITS = TorchKit(), PaddleKit()


def kit_of(model):
    return TORCH if isinstance(model, torch.nn.Module) else PADDLE


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def model_of(kit, forward, seed=0, **layers):
    """A model in eval mode with these layers, which computes ``forward(self, *inputs)``."""
    model = type("Model", (kit.Module,), {"forward": forward})()
    for name, layer in layers.items():
        setattr(model, name, layer)
    return randomise_weights(model, seed=seed)


def eager(model, *arrays):
    """The model's first output, from its own framework."""
    result = frameworks.of_model(model).runnable(model)(*map(kit_of(model).tensor, arrays))
    return frameworks.to_numpy(result[0] if isinstance(result, tuple | list) else result)


def state_of(model):
    return {name: frameworks.to_numpy(x).copy() for name, x in model.state_dict().items()}


def load_state(model, state):
    """Those of `state` that the model has a place of that shape for."""
    for name, tensor in model.state_dict().items():
        if name in state and tuple(tensor.shape) == state[name].shape:
            frameworks.of_tensor(tensor).assign(tensor, np.array(state[name], order="C"))


def change(tensor, function):
    array = np.array(function(frameworks.to_numpy(tensor).copy()), order="C")
    frameworks.of_tensor(tensor).assign(tensor, array.astype(frameworks.to_numpy(tensor).dtype))
