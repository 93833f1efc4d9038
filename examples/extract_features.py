"""Cut a classifier down to a backbone that returns its inner feature maps."""

import paddle

import crossfx


def feature_extractor(model, example, paths):
    """A module that returns {path: that module's output}. It works for a Torch model too."""
    traced = crossfx.trace(model, example)
    features = {}
    for node in traced.graph.nodes:
        for path in paths:
            if f"{node.module_path}.".startswith(f"{path}."):
                features[path] = node  # The last node inside a module gives its output.
    traced.graph.output_node.args = (features,)
    traced.graph.eliminate_dead_code()
    return traced.module()


model = paddle.vision.models.resnet18()
model.eval()
image = paddle.randn([1, 3, 64, 64])
backbone = feature_extractor(model, image, ["layer1", "layer2"])

for path, feature in backbone(image).items():
    print(path, list(feature.shape))
print(f"{len(backbone.state_dict())} of {len(model.state_dict())} tensors are left")
