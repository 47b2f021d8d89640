"""Caption metrics, through pycocoevalcap."""

import shutil
from collections.abc import Sequence
from importlib.util import find_spec

from geovlm.errors import InputError

Corpus = dict[int, list[str]]


def require_pycocoevalcap() -> None:
    if find_spec("pycocoevalcap") is None:
        raise InputError("caption metrics need an extra: in geovlm's folder, run pip install '.[captions]'")


def corpora(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[Corpus, Corpus]:
    """The references and the predictions, tokenised as VG-LLM does."""

    def tokenised(text: str) -> str:
        # The METEOR program reads lines whose fields are separated by bars.
        text = " ".join(text.splitlines()).replace("|||", " ")
        return f"sos {text.replace('.', ' . ').replace(',', ' , ').lower()} eos"

    require_pycocoevalcap()
    truths = {number: [tokenised(text) for text in texts] for number, texts in enumerate(references)}
    return truths, {number: [tokenised(text)] for number, text in enumerate(predictions)}


def cider(truths: Corpus, found: Corpus) -> list[float]:
    from pycocoevalcap.cider.cider import Cider

    return Cider().compute_score(truths, found)[1].tolist()


def other_metrics(truths: Corpus, found: Corpus) -> dict[str, float | str]:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.rouge.rouge import Rouge

    meteor = 100 * Meteor().compute_score(truths, found)[0] if shutil.which("java") else "not computed: it needs Java"
    return {
        "BLEU-4": 100 * Bleu(4).compute_score(truths, found, verbose=0)[0][3],
        "METEOR": meteor,
        "ROUGE-L": 100 * float(Rouge().compute_score(truths, found)[0]),
    }
