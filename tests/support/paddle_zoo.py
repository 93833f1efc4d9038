"""Real Paddle architectures at small sizes. Each factory returns a model and a maker of inputs."""

from functools import partial

import paddle

from tests.support import paddle_packages
from tests.support.paddle_packages import load

VOCABULARY = 100
CLASSES = 5

VISION = {
    "LeNet": 28, "alexnet": 224, "densenet121": 64, "googlenet": 224, "inception_v3": 96,
    "mobilenet_v1": 64, "mobilenet_v2": 64, "mobilenet_v3_small": 64, "mobilenet_v3_large": 64,
    "resnet18": 64, "resnet50": 64, "resnext50_32x4d": 64, "shufflenet_v2_swish": 64,
    "shufflenet_v2_x0_5": 64, "squeezenet1_1": 64, "vgg11": 32, "wide_resnet50_2": 64,
}  # fmt: skip

CLASSIFIERS = {
    "CSPDarkNet53": 64, "CSWinTransformer_tiny_224": 224, "ConvNeXt_tiny": 64, "CvT_13_224": 64,
    "DLA34": 64, "DPN68": 64, "DSNet_tiny": 224, "DeiT_tiny_distilled_patch16_224": 224,
    "ESNet_x0_25": 64, "EfficientNetB0": 224, "FasterNet_T0": 64, "GhostNet_x0_5": 64,
    "HRNet_W18_C": 64, "HarDNet39_ds": 64, "LeViT_128S": 224, "MicroNet_M0": 64, "MixNet_S": 224,
    "MobileNeXt_x0_35": 64, "MobileNetV3_small_x0_35": 64, "MobileNetV4_conv_small": 64,
    "MobileViTV2_x0_5": 64, "MobileViT_XXS": 64, "NextViT_small_224": 64, "PPHGNetV2_B0": 64,
    "PPLCNetV2_small": 64, "PPLCNet_x0_25": 64, "PVT_V2_B0": 64, "PeleeNet": 64, "ReXNet_1_0": 64,
    "RedNet26": 64, "RegNetX_200MF": 64, "RepVGG_A0": 64, "Res2Net50_26w_4s": 64,
    "ResNeSt50_fast_1s1x64d": 64, "ResNet18_vd": 64, "SE_ResNet18_vd": 64, "StarNet_S1": 64,
    "SwinTransformer_tiny_patch4_window7_224": 224,
    "TNT_small": 224, "UniFormer_small": 224, "VAN_B0": 64, "ViT_small_patch16_224": 224,
    "Xception41": 96, "alt_gvt_small": 224,
}  # fmt: skip

_DILATED = {"backbone": "ResNet18_vd"}
SEGMENTERS = {
    **dict.fromkeys(["ANN", "CCNet", "DeepLabV3P", "DMNet"], _DILATED),
    **dict.fromkeys(["ENCNet", "GCNet", "PSPNet"], _DILATED),
    **{name: {"backbone": "ResNet50_vd"} for name in ["DNLNet", "EMANet", "ISANet"]},
    **{name: {} for name in ["AttentionUNet", "BiSeNetV2", "DDRNet_23", "ENet", "ESPNetV2"]},
    **{name: {} for name in ["FastSCNN", "HarDNet", "PPHumanSegLite", "SegNet", "U2Netp", "UNet"]},
    "FCN": {"backbone": "HRNet_W18_Small_V1"},
    "LRASPP": {"backbone": "MobileNetV3_small_x0_35"},
    "OCRNet": {"backbone": "HRNet_W18_Small_V1", "backbone_indices": [0]},
    "PPLiteSeg": {"backbone": "STDC1"},
    "SegFormer": {"backbone": "MixVisionTransformer_B0", "embedding_dim": 64},
    "TopFormer": {"backbone": "TopTransformer_Tiny"},
    "UPerNet": {"backbone": "ResNet18_vd", "backbone_indices": [0, 1, 2, 3]},
}


class Applied(paddle.nn.Layer):
    """``function(**layers, *inputs)``, for the part of a model that lies before its host code."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_sublayer(name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def images(height, width=None, channels=3):
    def make(batch=2, height=height, width=width or height):
        return (paddle.randn([batch, channels, height, width]),)

    return make


def tokens(batch=2, length=9):
    """Ids, and a mask that hides the end of the first sequence."""
    mask = paddle.ones([batch, length], "int64")
    mask[0, length // 2 + 1 :] = 0
    return paddle.randint(1, VOCABULARY, [batch, length]), mask


def vision(name):
    make_inputs = images(VISION[name], channels=1 if name == "LeNet" else 3)
    return getattr(paddle.vision.models, name)(), make_inputs


def transformer():
    def make_inputs():
        causal = paddle.triu(paddle.full([4, 4], -float("inf")), 1)
        return paddle.randn([2, 6, 32]), paddle.randn([2, 4, 32]), None, causal

    return paddle.nn.Transformer(32, 4, 2, 2, 64), make_inputs


def _classifiers():
    bare = ["paddleclas.ppcls", "paddleclas.ppcls.arch", "paddleclas.ppcls.utils"]
    load("paddleclas.ppcls.utils.logger", bare).init_logger(log_level="ERROR")
    return load("paddleclas.ppcls.arch.backbone")


def classifier(name):
    return getattr(_classifiers(), name)(pretrained=False), images(CLASSIFIERS[name])


def segmenter(name):
    models = load("paddleseg.models")
    load("paddleseg.utils.logger").log_level = 0
    options = dict(SEGMENTERS[name])
    if "backbone" in options:
        options["backbone"] = getattr(models.backbones, options["backbone"])()
    return getattr(models, name)(num_classes=CLASSES, **options), images(64)


def detection_module(module):
    bare = [
        "ppdet.modeling",
        *(f"ppdet.modeling.{part}" for part in ("backbones", "necks", "heads")),
    ]
    return load(f"ppdet.modeling.{module}", [*bare, "ppdet.data", "ppdet.data.transform"])


def _detector(backbone, make_neck, make_head, decode, size=64):
    """`decode` gives the boxes and scores that NMS would take."""
    neck = make_neck([shape.channels for shape in backbone.out_shape])
    head = make_head([shape.channels for shape in neck.out_shape])

    def detect(model, image):
        return decode(model.head, model.neck(model.backbone({"image": image})), image)

    return Applied(detect, backbone=backbone, neck=neck, head=head), images(size)


def ppyoloe():
    return _detector(
        detection_module("backbones.cspresnet").CSPResNet(width_mult=0.25, depth_mult=0.33),
        lambda widths: detection_module("necks.custom_pan").CustomCSPPAN(
            widths, [768, 384, 192], act="swish", spp=True, width_mult=0.25, depth_mult=0.33
        ),
        lambda widths: detection_module("heads.ppyoloe_head").PPYOLOEHead(widths, CLASSES),
        lambda head, features, image: head(features),
    )


def yolov3():
    def decode(head, features, image):
        sizes = paddle.tile(paddle.shape(image)[2:].astype("int32"), [image.shape[0], 1])
        return [
            paddle.vision.ops.yolo_box(output, sizes, anchors, CLASSES, 0.005, 32 // 2**level)
            for level, (output, anchors) in enumerate(
                zip(head(features), head.mask_anchors, strict=True)
            )
        ]

    return _detector(
        detection_module("backbones.resnet").ResNet(18, return_idx=[1, 2, 3]),
        detection_module("necks.yolo_fpn").YOLOv3FPN,
        lambda widths: detection_module("heads.yolo_head").YOLOv3Head(widths, num_classes=CLASSES),
        decode,
    )


def yolox():
    return _detector(
        detection_module("backbones.csp_darknet").CSPDarkNet(depth_mult=0.33, width_mult=0.25),
        lambda widths: detection_module("necks.yolo_fpn").YOLOCSPPAN(0.33, widths),
        lambda widths: detection_module("heads.yolo_head").YOLOXHead(
            CLASSES, 0.25, in_channels=widths
        ),
        lambda head, features, image: head(features),
    )


def picodet():
    heads = detection_module("heads.pico_head")
    return _detector(
        detection_module("backbones.lcnet").LCNet(scale=0.35, feature_maps=[3, 4, 5]),
        lambda widths: detection_module("necks.lc_pan").LCPAN(widths, 48, num_features=4),
        lambda widths: heads.PicoHeadV2(
            heads.PicoFeat(48, 48, 4, 2, share_cls_reg=True, use_se=True),
            num_classes=CLASSES,
            fpn_stride=[8, 16, 32, 64],
            feat_in_chan=48,
            reg_max=7,
            loss_class=detection_module("losses.varifocal_loss").VarifocalLoss(use_sigmoid=False),
        ),
        lambda head, features, image: head(features),
        size=128,
    )


def fcos():
    heads = detection_module("heads.fcos_head")
    return _detector(
        detection_module("backbones.resnet").ResNet(18, return_idx=[1, 2, 3]),
        lambda widths: detection_module("necks.fpn").FPN(
            widths, 256, [1 / 8, 1 / 16, 1 / 32], True, 2
        ),
        lambda widths: heads.FCOSHead(CLASSES, heads.FCOSFeat(256, 256, 2, "gn")),
        lambda head, features, image: head(features),
    )


def _language(name):
    paddle_packages.prefer_cached_packages()
    bare = ["paddlenlp.data", "paddlenlp.transformers", f"paddlenlp.transformers.{name}"]
    return load(f"paddlenlp.transformers.{name}.modeling", bare)


def _masked(model, ids, mask):
    return model.model(ids, attention_mask=mask)


_SMALL = {
    "vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2,
    "num_attention_heads": 4,
}  # fmt: skip


def bert():
    modeling = _language("bert")
    return Applied(_masked, model=modeling.BertModel(modeling.BertConfig(**_SMALL))), tokens


def llama(**options):
    modeling = _language("llama")
    config = modeling.LlamaConfig(
        **_SMALL | {"num_key_value_heads": 2, "initializer_range": 0.2} | options
    )
    return Applied(_masked, model=modeling.LlamaForCausalLM(config)), tokens


def llama_without_weights(**options):
    """PaddleNLP would fill the weights even under LazyGuard."""
    _language("llama")
    with load("paddlenlp.transformers.model_utils").no_init_weights(), paddle.LazyGuard():
        return llama(**options)[0].model


_RECOGNITION_BACKBONE = {
    "scale": 0.95,
    "divisor": 16,
    "block_configs": [
        [[3, 16, 32, 1, False]],
        [[3, 32, 64, 1, False], [3, 64, 64, 1, False]],
        [[3, 64, 128, [2, 1], False], [3, 128, 128, 1, False]],
        [[3, 128, 256, [1, 2], False], *[[5, 256, 256, 1, False]] * 4],
        [
            *([5, 256, 512, [2, 1], True], [5, 512, 512, 1, True]),
            *([5, 512, 512, [2, 1], False], [5, 512, 512, 1, False]),
        ],
    ],
}


def paddlex_class(task, module, name):
    models = "paddlex.inference.models"
    parts = (
        "common",
        "image_classification",
        "image_classification.modeling",
        task,
        f"{task}.modeling",
    )
    bare = ["paddlex.inference", models, *(f"{models}.{part}" for part in parts)]
    return getattr(load(f"{models}.{task}.modeling.{module}", bare), name)


def _ocr(task, module, name, **options):
    kind = paddlex_class(task, module, name)
    whole = kind(kind.config_class(**options))
    # Its own forward goes from NumPy to NumPy.
    return paddle.nn.Sequential(("model", whole.model), ("head", whole.head))


def ppocr_v5_recognition():
    """The mobile recogniser, which takes [batch, 3, 48, width]."""
    names = "text_recognition", "pp_ocrv5_mobile_rec", "PPOCRV5MobileRec"
    return _ocr(*names, backbone_config=_RECOGNITION_BACKBONE), images(48, 96)


def ppocr_v5_server_recognition():
    return _ocr("text_recognition", "pp_ocrv5_server_rec", "PPOCRV5ServerRec"), images(48, 64)


def ppocr_v5_detection():
    return _ocr("text_detection", "pp_ocrv5_mobile_det", "PPOCRV5MobileDet"), images(64, 96)


def import_the_large_packages():
    """Ahead of a sweep, whose cases would otherwise each spend seconds on it."""
    _classifiers()
    load("paddleseg.models")


MODELS = {
    **{f"vision/{name}": partial(vision, name) for name in VISION},
    "nn/Transformer": transformer,
    **{f"clas/{name}": partial(classifier, name) for name in CLASSIFIERS},
    **{f"seg/{name}": partial(segmenter, name) for name in SEGMENTERS},
    **{f"det/{make.__name__}": make for make in (ppyoloe, yolov3, yolox, picodet, fcos)},
    **{f"nlp/{make.__name__}": make for make in (bert, llama)},
    "ocr/mobile_rec": ppocr_v5_recognition,
    "ocr/server_rec": ppocr_v5_server_recognition,
    "ocr/mobile_det": ppocr_v5_detection,
}
