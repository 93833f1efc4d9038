"""Small models that several files of the suite use, in either framework."""

from tests.support.kits import model_of


def block(kit):
    """A built-in layer, a parameter and a buffer."""

    def forward(self, x):
        return kit.F.relu(self.linear(x)) * self.gain.exp() + self.shift

    model = model_of(
        kit, forward, linear=kit.linear(4, 4), gain=kit.parameter(kit.randn(4).numpy())
    )
    model.register_buffer("shift", kit.randn(4))
    return model


def straight_through(kit):
    """Rounds, and triples the gradient."""

    class StraightThrough(kit.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 3

    return StraightThrough


def gradients(kit, model, x):
    kit.clear_gradients(model)
    kit.seed(0)
    model(x).square().sum().backward()
    return {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


def call_names(traced):
    return [node.name for node in traced.graph.nodes if node.op.startswith("call")]
