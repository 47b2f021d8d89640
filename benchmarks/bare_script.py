"""One question through stock transformers alone: python bare_script.py MODEL QUESTION NEW_TOKENS DEVICE FRAME..."""

import sys

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

name, question, new_tokens, device, *files = sys.argv[1:]
processor = AutoProcessor.from_pretrained(name)
dtype = torch.float32 if device == "cpu" else torch.bfloat16
model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).to(device)
content = [*[{"type": "image"}] * len(files), {"type": "text", "text": question}]
text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
images = [Image.open(file).resize((512, 512)) for file in files]
inputs = processor(text=text, images=[images], do_image_splitting=False, do_resize=False, return_tensors="pt")
output = model.generate(**inputs.to(device, dtype), max_new_tokens=int(new_tokens), do_sample=False)
print(processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
