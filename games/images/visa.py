"""ViSA, the Visual Attributes for Concepts of Silberer, Ferrari & Lapata (2013)."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import torch
from torch import Tensor

from refgame.utils.downloads import RemoteFile, fetch_file

_BASE_URL = (
    "https://raw.githubusercontent.com/nickleomartin/emergent_comm_rl/"
    "059b814da402a32ce5e510af1b7377ad09bf4422/visa_dataset/US"
)
_SHA256_BY_CATEGORY = {
    "ANIMALS": "7029527a3e7e8d696272e3b4c66f7e8c9d191abd37e2bf92363b11dae054df75",
    "APPLIANCES": "2fec89ff8efba1470d25676a5bc68ff1811fac22dab21cdbd8a3bc2c1f7713d0",
    "ARTIFACTS": "1d6a4671bb0e2444d79554d6be4acac5108cead688ca89aa6040587d0f6b984d",
    "CLOTHING": "27301311ce7b8ccc5fcab978109cd896e0ac0375b0525c842b93f04c89318194",
    "CONTAINER": "aeb0a191e89102268190682f18cd57dd002d9d236266f02c33b7109a37bfd19e",
    "DEVICE": "49f7481fbb8cc196318957a1ed227bfb047dc9f552167eb274c1bdb8d2be33ea",
    "FOOD": "71e61014f8ce6b0a927f19b2b3b7a64368fd4f372939a9f0253031b71eee8ad4",
    "HOME": "8303d2ec64199852e0a520bbb439a177d026ff0f1130a84b1562cb2eb0757c1b",
    "INSTRUMENTS": "5fd28439e6271813ab04d7f7bf7c4d13b44dbd53149d24fcedd1d1ad40aff6f3",
    "MATERIAL": "03a0f7137bb4acb6df1f76f3f8192ba3d83f1d2af37e751d51d26a3df2feb49a",
    "PLANTS": "bba811af93ba7cd4da8104e92cc38e135bf23689038f7ff8b461c8cf4d47f814",
    "STRUCTURES": "0fde17ab08febda2a9a5f11b3d335b4f359333fe0cd508e06ccd325b00fcd627",
    "TOOLS": "fc4e7a29a49cda7e8340e30a9408bd404acbaf152e49cb55b613481096d9b16c",
    "TOYS": "fa5e167d9568ab0e9e2ef2247212e16f96449a1330a3704c5de5a09b921aec45",
    "VEHICLES": "62c90d6536aa7214a89448bcfafcb46032a4df5bb58b41a2bbd112cd09aa474c",
    "WEAPONS": "bc3f25c74357b6998d81ba3d28eda395dcc386d10e309852a0b5bee67de2ccd2",
}
VISA_FILES = [
    RemoteFile(f"visa/{category}_structured_final.us.xml", f"{_BASE_URL}/{category}_structured_final.us.xml", sha256)
    for category, sha256 in _SHA256_BY_CATEGORY.items()
]


@dataclass(frozen=True)
class Concept:
    """A ViSA concept, such as `dog`, with its annotated visual attributes."""

    category: str
    synsets: tuple[str, ...]  # ImageNet ids; a few concepts have several
    attributes: frozenset[str]


def load_visa(data: Path | str | None = None, download: bool = True) -> dict[str, Concept]:
    """Return the concepts, sorted by name. `data` and `download` are as for `fetch_file`.

    Ambiguous concepts such as `bat_(animal)` are excluded, as in Lazaridou et al. (2016).
    """
    concepts: dict[str, Concept] = {}
    for source in VISA_FILES:
        concepts |= read_category(fetch_file(source, data, download))
    return {name: concept for name, concept in sorted(concepts.items()) if "(" not in name}


def read_category(path: Path) -> dict[str, Concept]:
    """Return the concepts, by name, of the category whose XML file is at `path`."""
    root = ElementTree.parse(path).getroot()
    concepts = {}
    for element in root.iter("concept"):
        # The published files nest one concept in another by mistake.
        attribute_groups = [child for child in element if child.tag != "concept"]
        # Markers such as <no_evidence/> split a group's text into fragments.
        text = " ".join(fragment for group in attribute_groups for fragment in group.itertext())
        attributes = frozenset(text.lower().replace("is_grey", "is_gray").split())
        synsets = tuple(re.findall(r"n\d+", element.get("synsetID", "")))
        concepts[element.attrib["name"]] = Concept(root.attrib["category"], synsets, attributes)
    return concepts


def build_attribute_matrix(visa: dict[str, Concept], concept_names: list[str]) -> tuple[list[str], Tensor]:
    """Return the sorted attributes of `concept_names`, and the boolean ground truth `[concept, attribute]`."""
    attribute_sets = [visa[name].attributes for name in concept_names]
    attributes = sorted(frozenset().union(*attribute_sets))
    rows = [[attribute in attribute_set for attribute in attributes] for attribute_set in attribute_sets]
    return attributes, torch.tensor(rows)
