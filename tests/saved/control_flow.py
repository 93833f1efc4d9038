"""Functions of a [rows, 3] and a [3] tensor, whose control flow a saved program keeps.

Run as a script under Paddle 2.6, this writes the programs in paddle2/, which Paddle 3 cannot.
"""

from pathlib import Path

import paddle


class Function(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


def branch_on_data(x, y):
    if x.sum() > 0:
        x, y = x * 2, y + x.sum(0)
    elif y.sum() > 0:
        x = x - y
    return [x, y]


def branch_on_a_size(x, y):
    if paddle.shape(x)[0] > 2:
        y = y * 3
    return x + y


def write_in_a_branch(x, y):
    z = x + 1
    if y.sum() > 0:
        z[0] = 5.0
    return z * y


def loop_on_data(x, y):
    steps = paddle.zeros([], "int64")
    while x.abs().sum() < 50:
        x = x * 2 if x.sum() > 0 else x * 3 - y.abs()
        steps += 1
    return [x, steps]


def loop_over_rows(x, y):
    total = paddle.zeros([3])
    for row in range(paddle.shape(x)[0]):
        total = total * y + x[row]
    return total


def write_in_a_loop(x, y):
    z = paddle.zeros_like(x)
    for row in range(paddle.shape(x)[0]):
        z[row] = x[row] * y + z.sum()
    return z


def append_in_a_loop(x, y):
    steps = []
    for _ in range(paddle.full([], 3, "int64")):
        x = x * y
        steps.append(x)
    return paddle.stack(steps)


FUNCTIONS = (
    *(branch_on_data, branch_on_a_size, write_in_a_branch),
    *(loop_on_data, loop_over_rows, write_in_a_loop, append_in_a_loop),
)


def paddle_2_program(function):
    return Path(__file__).with_name("paddle2") / f"{function.__name__}.pdmodel"


def write_paddle_2_program(function):
    from paddle.base.proto import framework_pb2

    path = paddle_2_program(function)
    specs = [paddle.static.InputSpec([-1, 3], name="x"), paddle.static.InputSpec([3], name="y")]
    paddle.jit.save(Function(function), str(path.with_suffix("")), specs)
    program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
    # Call stacks are most of the file, and hold the paths of the machine that wrote it.
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in op.attrs:
            if attribute.name == "op_callstack":
                del attribute.strings[:]
    path.write_bytes(program.SerializeToString())


if __name__ == "__main__":
    for each in FUNCTIONS:
        write_paddle_2_program(each)
