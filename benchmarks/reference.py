"""The authors' procedure, on the same weights: everything again for each question, through stock transformers.

It is the baseline of the benchmarks and an oracle for the tests. It shares geovlm's frames and
weights, but none of its prompts, positions, attention, caches or decoding.
"""

from contextlib import ExitStack, contextmanager

import torch
import transformers
from PIL import Image

import plain_vggt
from geovlm.encoders.vggt import Aggregator
from geovlm.fusion import Geometry, merge_blocks
from geovlm.media import Footage
from geovlm.runtime.frozen import AppliedGelu, GeluLinear, thaw
from geovlm.runtime.linear import CpuLinear, PatchLinear, is_emulated


class Reference:
    def __init__(self, model):
        self.assembly = model.assembly
        self.network, self.stock = self.assembly.network, self.assembly.stock
        thaw(self.stock)
        folder = self.assembly.backbone.source.folder()
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.stock.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        self.encoder = torch.nn.Module()
        if self.assembly.encoder:
            # The authors load, run and keep every layer of the encoder.
            self.encoder = self.assembly.encoder.load(self.assembly.placement, self.assembly.encoder.depth - 1)

    @contextmanager
    def stock_kernels(self):
        """Undo geovlm's own linear layers and attention. Emulated 16-bit layers stay: torch's are far slower."""
        ours = PatchLinear, GeluLinear, AppliedGelu, *([] if is_emulated(self.assembly.placement) else [CpuLinear])
        modules = {module for root in (self.stock, self.network, self.encoder) for module in root.modules()}
        configs = {id(module.config): module.config for module in modules if hasattr(module, "is_causal")}
        with ExitStack() as undo:
            for module in modules:
                if isinstance(module, ours):
                    undo.callback(setattr, module, "__class__", type(module))
                    module.__class__ = next(one for one in type(module).__mro__ if "geovlm" not in one.__module__)
            for config in configs.values():
                undo.callback(setattr, config, "_attn_implementation", config._attn_implementation)
                config._attn_implementation = "sdpa"
            yield

    @torch.no_grad()
    def ask(self, media, question, frames=None, max_new_tokens=4, geometry=True):
        """The generated token ids."""
        images = self.images(media, frames)
        inputs = self.inputs(images, [question])
        with self.stock_kernels(), self.fused(images, inputs, geometry):
            output = self.stock.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False, use_cache=True)
        return output[0, inputs["input_ids"].shape[1] :].tolist()

    def logits(self, images, texts, geometry=True):
        """(tokens, vocabulary) for a dialogue that starts with the images, and its token ids."""
        inputs = self.inputs(images, texts)
        with self.fused(images, inputs, geometry):
            return self.stock(**inputs, use_cache=False).logits[0].float(), inputs["input_ids"][0]

    def sense(self, pixels):
        if isinstance(self.encoder, Aggregator):
            return plain_vggt.all_layers(self.encoder, pixels)
        return self.encoder(pixels, range(self.assembly.encoder.depth))

    def images(self, media, frames=None):
        return [frame.image for frame in Footage(media, frames).read(self.assembly.config.frames)]

    def inputs(self, images, texts):
        """The stock processor's output for our resized frames. `texts` alternate between user and assistant."""
        messages = [
            {"role": ("user", "assistant")[number % 2], "content": [{"type": "text", "text": text}]}
            for number, text in enumerate(texts)
        ]
        messages[0]["content"][:0] = [{"type": "image"}] * len(images)
        text = self.processor.apply_chat_template(messages, add_generation_prompt=len(texts) % 2 == 1, tokenize=False)
        canvas, patch = self.assembly.canvas(images), self.assembly.backbone.patch
        height, width = (tokens * canvas.merge * patch for tokens in canvas.grid)
        resized = [Image.fromarray(one[:height, :width].numpy()) for one in canvas.draw(images, patch).movedim(1, 3)]
        options = {"do_image_splitting": False} if self.assembly.backbone.square_frames else {}
        inputs = self.processor(
            text=[text], images=[resized] if images else None, do_resize=False, return_tensors="pt", **options
        )
        return inputs.to(self.assembly.device)

    @contextmanager
    def fused(self, images, inputs, geometry=True):
        """Hooks that add GUIDE's or VG-LLM's geometry to the stock decoder while it reads the prompt."""
        if not geometry or not images or not self.assembly.encoder:
            yield
            return
        canvas, encoder = self.assembly.canvas(images), self.assembly.encoder
        with torch.no_grad():
            pixels = canvas.draw(images, encoder.patch).to(self.assembly.device) / 255
            layers = self.sense(pixels)
        used = {
            layer: merge_blocks(layers[layer], canvas.merge) for layer in self.assembly.config.fusion.encoder_layers
        }
        found = Geometry(used, (inputs["input_ids"][0] == self.assembly.backbone.image_token).nonzero()[:, 0])
        fusion, decoder = self.network.fusion, self.network.decoder

        def at_input(module, arguments, options):
            if options["inputs_embeds"].shape[1] > 1:
                options["inputs_embeds"] = fusion.at_input(options["inputs_embeds"][0], found)[None]

        def after(layer):
            return lambda module, arguments, hidden: (
                fusion.after_layer(layer, hidden[0], found)[None] if hidden.shape[1] > 1 else hidden
            )

        with ExitStack() as hooks:
            hooks.enter_context(decoder.register_forward_pre_hook(at_input, with_kwargs=True))
            for number, layer in enumerate(decoder.layers):
                hooks.enter_context(layer.register_forward_hook(after(number)))
            yield
