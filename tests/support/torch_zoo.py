"""Real Torch architectures at small sizes, each with a seeded maker of inputs."""

from functools import partial

import torch

VOCABULARY = 100

TORCHVISION = {
    "alexnet": 64, "convnext_tiny": 64, "densenet121": 64, "efficientnet_b0": 64,
    "efficientnet_v2_s": 64, "googlenet": 64, "inception_v3": 160, "maxvit_t": 224,
    "mnasnet0_5": 64, "mobilenet_v2": 64, "mobilenet_v3_small": 64, "regnet_y_400mf": 64,
    "resnet18": 64, "resnext50_32x4d": 64, "shufflenet_v2_x0_5": 64, "squeezenet1_1": 64,
    "swin_t": 64, "swin_v2_t": 64, "vgg11_bn": 32, "vit_b_32": 224, "wide_resnet50_2": 64,
}  # fmt: skip

SEGMENTATION = ["fcn_resnet50", "deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large"]

TIMM = {
    "beit_base_patch16_224": 224, "botnet26t_256": 256, "cait_xxs24_224": 224,
    "coat_lite_tiny": 224, "coatnet_nano_rw_224": 224, "convit_tiny": 224,
    "convmixer_768_32": 56, "convnextv2_atto": 64, "crossvit_tiny_240": 240,
    "cspresnet50": 64, "davit_tiny": 64, "deit_tiny_distilled_patch16_224": 224,
    "dla34": 64, "dm_nfnet_f0": 64, "dpn68": 64, "eca_halonext26ts": 256,
    "edgenext_xx_small": 64, "efficientformerv2_s0": 224, "efficientvit_b0": 64,
    "efficientvit_m0": 224, "ese_vovnet19b_dw": 64, "eva02_tiny_patch14_224": 224,
    "fastvit_t8": 64, "focalnet_tiny_srf": 64, "gcvit_xxtiny": 224, "ghostnetv2_100": 64,
    "gmlp_ti16_224": 224, "hgnetv2_b0": 64, "hiera_tiny_224": 224, "hrnet_w18_small": 64,
    "inception_next_atto": 64, "lambda_resnet26t": 128, "levit_128s": 224,
    "mambaout_femto": 64, "mixer_s32_224": 224, "mixnet_s": 64, "mobilenetv4_conv_small": 64,
    "mobileone_s0": 64, "mobilevit_xxs": 64, "mobilevitv2_050": 64, "mvitv2_tiny": 224,
    "nest_tiny": 224, "pit_ti_224": 224, "poolformer_s12": 64, "pvt_v2_b0": 64,
    "regnetz_005": 64, "repvgg_a0": 64, "repvit_m0_9": 64, "res2net50_26w_4s": 64,
    "resnest14d": 64, "resnetblur18": 64, "resnetv2_50x1_bit": 64, "rexnet_100": 64,
    "selecsls42": 64, "sequencer2d_s": 56, "skresnet18": 64, "swinv2_cr_tiny_224": 224,
    "tf_efficientnet_lite0": 65, "tiny_vit_5m_224": 224, "tnt_s_patch16_224": 224,
    "tresnet_m": 64, "twins_svt_small": 64, "visformer_tiny": 224,
    "vit_relpos_small_patch16_224": 224, "vit_tiny_patch16_224": 224, "volo_d1_224": 224,
    "xception41": 64, "xcit_nano_12_p16_224": 64,
}  # fmt: skip


def pixels(size, batch=1):
    """Noise with a tint, since models that average over an image cannot tell noise from noise."""
    return torch.randn(batch, 3, size, size) + torch.randn(batch, 3, 1, 1)


def images(size=32, batch=2):
    return {"pixel_values": pixels(size, batch)}


def text(batch=2, length=9):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - torch.randint(0, length // 2 + 1, ()) :] = 0
    return {"input_ids": torch.randint(3, VOCABULARY, (batch, length)), "attention_mask": mask}


def translation():
    return {**text(), "decoder_input_ids": torch.randint(3, VOCABULARY, (2, 5))}


def speech():
    return {
        "input_features": torch.randn(2, 8, 32),
        "decoder_input_ids": torch.randint(3, VOCABULARY, (2, 5)),
    }


def waveform():
    return {"input_values": torch.randn(2, 800)}


def captioned_images():
    return text() | images()


WIDTHS = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ENCODER = WIDTHS | TOKENS
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 8}
GPT = TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 4}
T5 = TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
SEQ2SEQ = TOKENS | {
    "d_model": 32, "encoder_layers": 2, "decoder_layers": 2, "encoder_attention_heads": 4,
    "decoder_attention_heads": 4, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48,
    "decoder_start_token_id": 1,
}  # fmt: skip
VISION = WIDTHS | {"image_size": 32, "patch_size": 8}
AUDIO = ENCODER | {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 16}

TRANSFORMERS = {
    "AlbertModel": (ENCODER | {"embedding_size": 16}, text),
    "BartForConditionalGeneration": (SEQ2SEQ, translation),
    "BeitModel": (VISION | {"use_relative_position_bias": True}, images),
    "BertForMaskedLM": (ENCODER, text),
    "BloomForCausalLM": (TOKENS | {"hidden_size": 32, "n_layer": 2, "n_head": 4}, text),
    "CLIPModel": ({"text_config": ENCODER, "vision_config": VISION}, captioned_images),
    "ConvNextModel": ({"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}, images),
    "DebertaV2Model": (ENCODER | {"relative_attention": True, "position_buckets": 8}, text),
    "Dinov2Model": (VISION, partial(images, 48)),
    "DistilBertModel": (TOKENS | {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48}, text),
    "ElectraModel": (ENCODER, text),
    "FalconForCausalLM": (ENCODER, text),
    "GPT2LMHeadModel": (GPT, text),
    "GPTJForCausalLM": (GPT | {"rotary_dim": 4}, text),
    "GPTNeoXForCausalLM": (ENCODER, text),
    "Gemma2ForCausalLM": (DECODER | {"sliding_window": 4}, text),
    "HubertModel": (AUDIO, waveform),
    "LlamaForCausalLM": (DECODER, text),
    "LlamaForSequenceClassification": (DECODER, text),
    "MPNetModel": (ENCODER, text),
    "MambaForCausalLM": (TOKENS | {"hidden_size": 16, "num_hidden_layers": 2}, text),
    "MarianMTModel": (SEQ2SEQ, translation),
    "MistralForCausalLM": (DECODER | {"sliding_window": 4}, text),
    "MixtralForCausalLM": (DECODER | {"num_local_experts": 4}, text),
    "ModernBertModel": (ENCODER | {"cls_token_id": 1, "sep_token_id": 2}, text),
    "OPTForCausalLM": (ENCODER | {"ffn_dim": 48, "word_embed_proj_dim": 32}, text),
    "Phi3ForCausalLM": (DECODER, text),
    "Qwen3ForCausalLM": (DECODER, text),
    "RobertaForSequenceClassification": (ENCODER, text),
    "SegformerForSemanticSegmentation": ({"depths": [1] * 4}, partial(images, 64)),
    "SiglipVisionModel": (VISION, images),
    "SwinModel": ({"embed_dim": 12, "depths": [2, 2], "num_heads": [2, 4]}, partial(images, 64)),
    "T5ForConditionalGeneration": (T5, translation),
    "ViTForImageClassification": (VISION, images),
    "Wav2Vec2ForCTC": (AUDIO, waveform),
    "WhisperForConditionalGeneration": (
        SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 16},
        speech,
    ),
    "XLNetModel": (TOKENS | {"d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 48}, text),
}


def torchvision_model(name, size, **options):
    import torchvision

    model = torchvision.models.get_model(name, num_classes=10, **options)
    return model.eval(), lambda: (pixels(size),)


def timm_model(name, size):
    import timm

    return timm.create_model(name, num_classes=10).eval(), lambda: (pixels(size),)


def transformers_model(name):
    import transformers

    settings, make_inputs = TRANSFORMERS[name]
    model_class = getattr(transformers, name)
    return model_class(model_class.config_class(**settings)).eval(), make_inputs


MODELS = {
    **{f"torchvision.{n}": partial(torchvision_model, n, size) for n, size in TORCHVISION.items()},
    **{
        f"torchvision.{name}": partial(torchvision_model, name, 64, weights_backbone=None)
        for name in SEGMENTATION
    },
    **{f"timm.{name}": partial(timm_model, name, size) for name, size in TIMM.items()},
    **{f"transformers.{name}": partial(transformers_model, name) for name in TRANSFORMERS},
}
