"""Models that go all the way, as their authors wrote them: detectors, a recogniser and a decoder.

Each factory returns a model and a maker of inputs. Their weights are random, so the thresholds are
set to leave a few dozen boxes, whose scores rounding cannot reorder.
"""

from functools import partial

from tests.support.kits import model_of

CLASSES = 5


def torchvision_detector(name, size, **options):
    import torch
    import torchvision

    if not name.startswith("ssd"):
        options |= {"min_size": size, "max_size": size * 3 // 2}
    model = torchvision.models.get_model(
        name, num_classes=CLASSES, weights_backbone=None, **options
    )
    # A trained model has modest offsets and logits. Large ones magnify rounding, eager's too.
    for path, parameter in model.named_parameters():
        if path.endswith(("bbox_pred.weight", "cls_score.weight")):
            parameter.data *= 0.1

    # These need no padding once resized. Boxes in the padding have scores that all but tie.
    def make_inputs(sizes=((70, 105), (48, 72))):
        return ([torch.rand(3, *size) * torch.rand(3, 1, 1) for size in sizes],)

    return model, make_inputs


TORCH_DETECTORS = {
    "ssdlite": partial(
        torchvision_detector, "ssdlite320_mobilenet_v3_large", 320, detections_per_img=20
    ),
    "retinanet": partial(
        torchvision_detector, "retinanet_resnet50_fpn", 64, score_thresh=0.01, detections_per_img=20
    ),
    "fcos": partial(
        torchvision_detector, "fcos_resnet50_fpn", 64, score_thresh=0.05, detections_per_img=20
    ),
    "faster_rcnn": partial(
        torchvision_detector,
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        64,
        rpn_post_nms_top_n_test=30,
        box_detections_per_img=20,
    ),
    "faster_rcnn_resnet": partial(
        torchvision_detector,
        "fasterrcnn_resnet50_fpn",
        64,
        rpn_pre_nms_top_n_test=50,
        rpn_post_nms_top_n_test=30,
        box_detections_per_img=20,
    ),
}


def _ppdet(module):
    from tests.support.paddle_packages import load
    from tests.support.paddle_zoo import detection_module

    detection_module("losses")  # Any other module would start a circular import.
    load("ppdet.modeling.architectures.meta_arch", ["ppdet.modeling.architectures"])
    return detection_module(module)


def _samples(size):
    import paddle

    def make_inputs(batch=2, height=size, width=size):
        return (
            {
                "image": paddle.randn([batch, 3, height, width]),
                "im_shape": paddle.tile(paddle.to_tensor([[height, width]], "float32"), [batch, 1]),
                "scale_factor": paddle.rand([batch, 2]) + 0.5,
            },
        )

    return make_inputs


def _with_nms(parts, threshold, kind="MultiClassNMS", **options):
    """The backbone, neck and head of a model of `paddle_zoo`, and an NMS for them."""
    from tests.support import paddle_zoo

    model, _ = getattr(paddle_zoo, parts)()
    model.head.nms = getattr(_ppdet("layers"), kind)(
        threshold, nms_top_k=30, keep_top_k=20, **options
    )
    return model.backbone, model.neck, model.head


def picodet():
    *parts, head = _with_nms("picodet", 0.01)
    # Otherwise the logits run into the hundreds, and the best scores are all 1.
    for layer in (*head.head_cls_list, *head.head_reg_list):
        layer.weight.set_value(layer.weight * 0.03)
    return _ppdet("architectures.picodet").PicoDet(*parts, head), _samples(128)


def ppyoloe():
    parts = _with_nms("ppyoloe", 0.01)
    return _ppdet("architectures.yolo").YOLOv3(*parts, post_process=None), _samples(64)


def ppyolo():
    """YOLOv3 with Matrix NMS."""
    *parts, head = _with_nms("yolov3", 0.1, "MatrixNMS", post_threshold=0.1)
    decode = _ppdet("layers").YOLOBox(CLASSES)
    post_process = _ppdet("post_process").BBoxPostProcess(CLASSES, decode, head.nms)
    return _ppdet("architectures.yolo").YOLOv3(*parts, head, post_process), _samples(64)


def paddle_faster_rcnn():
    """On its path for export, and without the last rescaling, which fails in eager Paddle 3."""
    backbone = _ppdet("backbones.resnet").ResNet(18, return_idx=[0, 1, 2, 3])
    scales = [1 / 4, 1 / 8, 1 / 16, 1 / 32]
    neck = _ppdet("necks.fpn").FPN([shape.channels for shape in backbone.out_shape], 32, scales)
    anchors = {"anchor_sizes": [[8], [16], [32], [64], [128]], "strides": [4, 8, 16, 32, 64]}
    proposals = {"pre_nms_top_n": 40, "post_nms_top_n": 30, "min_size": 0.0}
    rpn = _ppdet("proposal_generator.rpn_head").RPNHead(
        anchors, test_proposal=proposals, in_channel=32, export_onnx=True
    )
    # The code is older than tensors of no dimensions, and indexes this count.
    rpn.register_forward_post_hook(lambda layer, inputs, out: (out[0], out[1][None], out[2]))
    heads, layers = _ppdet("heads.bbox_head"), _ppdet("layers")
    regions = {"resolution": 3, "spatial_scale": scales, "canonical_size": 32, "aligned": True}
    head = heads.BBoxHead(heads.TwoFCHead(32, 64, 3), 64, regions, None, num_classes=CLASSES)
    nms = layers.MultiClassNMS(0.05, keep_top_k=20)
    post_process = _ppdet("post_process").BBoxPostProcess(
        CLASSES, layers.RCNNBox(num_classes=CLASSES, export_onnx=True), nms, export_onnx=True
    )
    post_process.get_pred = lambda boxes, counts, *_: (boxes, boxes, counts)
    model = _ppdet("architectures.faster_rcnn").FasterRCNN(backbone, rpn, head, post_process, neck)
    return model, partial(_samples(64), batch=1)


def rt_detr():
    """PaddleX's, since the releases of PaddleDetection as a package are older than this model."""
    from tests.support.paddle_zoo import paddlex_class

    kind = paddlex_class("object_detection", "rt_detr", "RTDETR")
    config = kind.config_class(num_labels=CLASSES, num_queries=12, decoder_layers=2)

    def make_inputs(**sizes):
        (sample,) = _samples(64)(**sizes)
        return ([sample[name] for name in ("im_shape", "image", "scale_factor")],)

    return kind(config), make_inputs


PADDLE_DETECTORS = {
    "picodet": picodet,
    "ppyoloe": ppyoloe,
    "ppyolo": ppyolo,
    "faster_rcnn": paddle_faster_rcnn,
    "rt_detr": rt_detr,
}


def crnn(kit):
    """Convolutions, two bidirectional LSTMs and greedy CTC decoding, for a line of any width."""

    def forward(net, image):
        columns = kit.permute(net.features(image).mean(2), 0, 2, 1)
        logits = net.classify(net.context(columns)[0])
        best = logits[0].argmax(-1)
        is_new = kit.concat([best[:1] >= 0, best[1:] != best[:-1]], 0)
        return logits, best[is_new & (best != 0)]

    stages = [
        layer
        for inputs, outputs in [(3, 16), (16, 32)]
        for layer in (
            kit.conv(inputs, outputs, 3, padding=1),
            kit.batch_norm(outputs),
            kit.nn.ReLU(),
            kit.max_pool(2),
        )
    ]
    layers = {
        "features": kit.nn.Sequential(*stages),
        "context": kit.lstm(32, 24, 2, True),
        "classify": kit.linear(48, 11),
    }

    def make_inputs(batch=2, width=40):
        return (kit.randn(batch, 3, 16, width),)

    return model_of(kit, forward, **layers), make_inputs


def decoder(kit, longest=12, words=9):
    """A GRU with attention that writes tokens until each sequence has written a 0."""
    lib = kit.lib
    loop = lib.while_loop if kit.name == "torch" else lib.static.nn.while_loop

    def forward(net, source):
        memory, state = net.encode(source)

        def goes_on(step, state, token, tokens):
            return (step < longest) & ~(tokens == 0).any(1).all()

        def advance(step, state, token, tokens):
            attention = kit.F.softmax((memory * state[:, None]).sum(-1), -1)
            inputs = net.embed(token) + (memory * attention[..., None]).sum(1)
            state = net.cell(inputs, state) if kit.name == "torch" else net.cell(inputs, state)[0]
            token = net.choose(state * 4).argmax(-1)
            return (
                step + 1,
                state,
                token,
                lib.where(lib.arange(longest) == step, token[:, None], tokens),
            )

        tokens = lib.full([source.shape[0], longest], -1, dtype=lib.int64)
        start = lib.zeros([], dtype=lib.int64), state[0] * 1, tokens[:, 0] + 2, tokens
        return loop(goes_on, advance, start)

    layers = {
        "encode": kit.lstm(6, 16, cell="GRU"),
        "embed": kit.nn.Embedding(words, 16),
        "cell": kit.nn.GRUCell(16, 16),
        "choose": kit.linear(16, words),
    }

    def make_inputs(batch=2, width=7):
        return (kit.randn(batch, width, 6),)

    return model_of(kit, forward, **layers), make_inputs
