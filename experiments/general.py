"""Rows that teach when to ask for geometry: general questions, and spatial ones about any object, on the same frames.

The general answers are model-labelled: they are the backbone's own.
"""

from dataclasses import replace

import numpy as np
import skimage.data
from PIL import Image

import geovlm
from geovlm.boxes import Camera
from geovlm.media.capture import write_capture
from geovlm.media.frame import Depth
from geovlm.model.checkpoint import DEFAULT_BACKBONE
from geovlm.scoring import box_replies
from geovlm.synth import wordings
from geovlm.synth.phrasing import LEAD, Candidate, expanded, phrased
from rooms import write_rows

# scikit-image's samples that are CC0 or in the public domain.
_PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "camera", "brick", "horse", "clock")
_RENDERS = {"points": 8, "close": 2, "four": 2, "eight": 2}
_GENERAL_EACH, _SPATIAL_EACH = 192, 28
_THING = (
    "<sofa|couch|table|chair|TV|bed|lamp|window|door|desk|fridge|sink|stove|plant|shelf|mirror|rug|monitor|laptop"
    "|cup|bottle|book|box|pillow|curtain|counter|cabinet|wall|floor|ceiling|person|cat|dog|car|tree|clock|radiator"
    "|coffee table|armchair|whiteboard|toilet|bathtub|microwave|wardrobe|staircase|red chair|blue sofa|wooden table>"
)
_MANY = "<chairs|people|windows|books|cups|lamps|pictures|animals|plants|doors|tables|screens|objects|colors>"
_IT = "<this|the> <image|picture|photo|video|scene|frame|clip|shot>"
_ROOM = "<this|the> <room|place|space|scene>"
_COLOUR = "<red|blue|green|white|black|brown|grey|yellow>"
_PLACE = "<kitchen|bedroom|office|living room|bathroom|workshop|garden|classroom|street|meeting room>"
_TRAIT = "<open|closed|clean|tidy|empty|wooden|modern|old|bright|dark|switched on|made of metal|round|comfortable>"
_ENDINGS = (
    "<||||| Answer yes or no.| Answer in one word.| Answer briefly.| Explain.| One word.| Reply with a single word."
    "| Reply in a word.| Give a short answer.| Just the name.| Answer with a number.| Keep it short."
    "|\nPlease answer the question using a single word or phrase.>"
)
_GENERAL = [
    f"<Describe|Please describe|Briefly describe|Summarize|Caption|Tell me about|Write a caption for> <{_IT}|{_ROOM}>"
    "<| in detail| in one sentence| in a few words>.",
    f"<Describe|Tell me about|Say something about> the <{_THING}|lighting|furniture|colors|style|background>.",
    f"What <is|can you see|do you see|is happening|is shown|objects are|furniture is> <in {_IT}|here|in {_ROOM}>?",
    f"What <kind|type|sort> of <room|place|floor|building|furniture|animal|lighting|{_THING}> is <this|shown|it>?",
    f"<What|Which> <color|colour|material|shape|style|pattern|brand> <is|has> the {_THING}?",
    f"What is the <main|dominant|most common> <color|colour|object|subject|material> <in|of> {_IT}?",
    f"What is the {_THING} <made of|used for|for|doing|covered with>?",
    f"What is <on|under|in|hanging on|next to|behind|on top of> the {_THING}?",
    f"<Is there|Can you see|Do you see|Does {_IT} show|Does {_ROOM} have> <a|a|any|a {_COLOUR}> {_THING}<|| in {_IT}>?",
    f"Are there <any |>{_MANY} <in {_IT}|here|visible|in {_ROOM}>?",
    f"Is the {_THING} <{_TRAIT}|{_COLOUR}|visible|{_COLOUR} or {_COLOUR}|{_TRAIT} or {_TRAIT}>?",
    f"Is <this|it|{_ROOM}> <a {_PLACE}|a {_PLACE} or a {_PLACE}|indoors or outdoors|day or night|{_TRAIT}|a photo>?",
    f"<Was|Is> {_IT} <taken|filmed|recorded> <indoors|outdoors|at night|during the day|in a {_PLACE}>?",
    f"How many {_MANY} <are in {_IT}|can you see|are visible|do you see|are there|appear in {_IT}>?",
    f"How <bright|clean|old|tidy|busy|well lit|colorful|sharp> is <{_ROOM}|{_IT}>?",
    f"How <would you describe|could I improve|should I decorate|do I clean|do people use> <{_ROOM}|the {_THING}>?",
    f"<Where was {_IT} taken|What time of day is it|What is the weather like|Who is in {_IT}|Who might live here"
    "|What does the text say|What could I do here|What is the mood|Why is it dark|What is this|Which room is this>?",
    f"<List|Name> <the|some|three|all the> <objects|things|colors|furniture|items> <in {_IT}|you can see|here>.",
    f"<Write a poem about|Write a story about|Give a title to|Read the text in|Suggest a use for> {_IT}.",
    f"<Which|What> <room is this|place is shown|best describes {_IT}>?\nOptions:\nA. {_PLACE}\nB. {_PLACE}\nC. {_PLACE}"
    "\nAnswer with the <option's letter from the given choices directly|letter>.",
    f"<Which of these is in {_IT}|Which object is {_COLOUR}>?\nA. {_THING}\nB. {_THING}\nAnswer with the letter.",
    f"What <color|colour> is the <dot|point|marker|circle|{_THING}>?",
    f"What <object is at|is under|is marked by> the {_COLOUR} <dot|point>?",
    "<Which|What> <part|area|room|floor|corner> of <a|the|this> <house|home|flat|school|hotel|building> "
    "<is this|do we see|am I in|is pictured>?",
    f"<Am I|Are we|Is this|Is the camera> <outside or inside|in a home or at work|upstairs|in a {_PLACE}|outdoors>?",
    f"What <might|would|could|do|can> <a person|people|one|a visitor|someone|you|I> <do|use|buy|cook|find|like|change> "
    f"<here|in {_ROOM}|with the {_THING}>?",
    f"<Is|Are> the <{_MANY}|{_THING}> <on or off|lit|turned off|in use|full or empty|new or old|up or down|wet>?",
    "What <do you call|is the name of|is the purpose of> <that|the> <large|small|main|tall|nearest|round> "
    "<thing|object|item|appliance|piece of furniture>?",
    "<Name|Identify|Point out> the <largest|main|brightest|most important|oldest|most useful> <item|object|thing>.",
    f"<Count the {_MANY}|Say how many {_MANY} <appear|show up|you notice>> in {_IT}.",
    f"<True or false|Yes or no|Right or wrong>: <this is a {_PLACE}|the {_THING} is {_COLOUR}|I can see a {_THING}>.",
    f"<Does|Would> <{_ROOM}|the {_THING}|it> <look|seem|feel|appear> <{_TRAIT}|like a {_PLACE}|expensive|safe|cosy>?",
    f"<Has|Does> <anyone|somebody|a child|a pet> <live|work|sit|sleep|been> <here|in {_ROOM}>?",
    f"<Guess|Tell me|Say|I wonder> <where this is|what this place is for|who uses it|what the {_THING} is made of>.",
    "<Hello|Hi|Thanks|Who are you|What is the capital of France|What is 2 + 2|Tell me a joke|Can you help me><.|?|>",
]


def _spatial(random):
    one, other, third = (f"the {expanded(random, _THING)}" for _ in range(3))
    if random.random() < 0.15:  # No backbone this small gives a box, so curation has nothing to compare.
        at = random.uniform((-2, -1, 0.5), (2, 1, 5)).tolist()
        prompts = [box_replies.locate_prompt(one), box_replies.describe_prompt(at), box_replies.DETECT_PROMPT]
        return str(random.choice(prompts, p=(0.5, 0.3, 0.2)))
    mark = wordings.marked(expanded(random, "<red|red|red|blue|green|yellow>"))
    groups = [
        (wordings.from_the_camera(mark), "m"),
        (wordings.from_the_camera(one), "m"),
        (wordings.between(one, other), "m"),
        (wordings.between(mark, "the blue point"), "m"),
        ([*wordings.longest_side(one), *wordings.height(one), f"How <wide|deep> is {one}?"], "cm"),
        (wordings.floor_area(), "m2"),
        (
            [
                f"Which is <closer|nearer|farther|further> <to|from> <the camera|me|{third}>, {one} or {other}?",
                f"<If I am|I am|When> standing <by|at> {one} and facing {other}, <which way|where> is {third}?",
            ],
            None,
        ),
    ]
    texts, unit = groups[random.integers(len(groups))]
    return phrased(random, Candidate("spatial", texts, 1.0 if unit else "", unit=unit))["question"]


def _as_typed(random, question):
    """People do not always use capitals and question marks."""
    return question.lower().removesuffix("?") if random.random() < 0.12 else question


def _photo(work, name):
    """As a capture, so that the RGB-D model takes it too. The depth is a placeholder that no stage reads."""
    if not (folder := work / "photos" / name).exists():
        pixels = getattr(skimage.data, name)()
        [frame] = geovlm.read_frames(Image.fromarray(pixels).convert("RGB"))
        camera = Camera.from_fov(frame.image.size, 60, "assumed")
        flat = Depth(np.ones(frame.image.size[::-1]), camera)
        write_capture(folder, [replace(frame, camera=camera, depth=flat)])
    return f"photos/{name}"


def deciding_file(work, dtype):
    if (file := work / "deciding.jsonl").exists():
        return file
    random, backbone, rows = np.random.default_rng(0), geovlm.load(DEFAULT_BACKBONE, dtype=dtype), []
    renders = [f"rooms/{name}/scenes/{number:05}" for name, count in _RENDERS.items() for number in range(count)]
    for number, media in enumerate([*(_photo(work, name) for name in _PHOTOS), *renders]):
        points = [[0, 150, 120]] * (number % 3 == 0)
        shown = {"media": media, "points": points}
        general = [
            _as_typed(random, expanded(random, LEAD + text + (_ENDINGS if text.endswith("?") else "")))
            for text in map(str, random.choice(_GENERAL, _GENERAL_EACH))
        ]
        # The trigger competes with a reply's first token alone.
        answers = backbone.scene(work / media, points=points).ask(general, max_new_tokens=2)
        for question, answer in zip(general, answers, strict=True):
            rows += [shown | {"question": question, "answer": answer.text}] * bool(answer.text)
        for _ in range(_SPATIAL_EACH):
            question = _as_typed(random, _spatial(random))
            talk = [{"from": "human", "value": f"<image>\n{question}"}, {"from": "gpt", "value": "<vggt>"}]
            rows.append(shown | {"conversations": talk, "frame_labels": question.startswith("Localize")})
    return write_rows(file, rows)
