"""Which ROI plays which role. Two candidates for one role is a question for the user, never a guess."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.values.case import DEVICES, Roi

_LEFT = r"(l|lt|left|sx|sin|sinistr[oa]|g|gauche|li|links|izq|izquierd[oa])"
_RIGHT = r"(r|rt|right|dx|destr[oa]|d|droite?|re|rechts|der|derech[oa])"
_FEMUR = r"(fem(ur|ore|oral)?|hip|(testa|tete|caput) ?(femorale?|femoris|femore)|hue?ftkopf)( ?(head|hd|neck))*"
# TG-263's names, and what clinics commonly write.
ROLES = {
    "ctv": r"ctv.*|prostat[ae]?",
    "bladder": r"(urinary ?)?bladder|vescica|vessie|vejiga|(harn)?blase|blaas",
    "rectum": r"rectum|rektum|retto|recto",
    "anal_canal": r"anal ?(canal|kanal)|canale? ?anale?|anus",
    "femur_left": rf"{_FEMUR} ?{_LEFT}|{_LEFT} ?{_FEMUR}",
    "femur_right": rf"{_FEMUR} ?{_RIGHT}|{_RIGHT} ?{_FEMUR}",
    "external": r"external|body|outer ?contour|(patient|body) ?(outline|contour)|outline|patient",
}
# After a name may come a number, a dose, or who or what drew it. Any other word makes it another region.
_TAGS = r"( ?\d| ?c?gy| (dl|mbs|ai|auto|atlas|manual|md|new|old|copy|final|orig(inal)?|ct|mri?|full|whole|v))*"
_PARTS = r"wall|prv|ptv|opt|minus|sub|ring|overlap|ovl|bed|air|gas|balloon|spacer|marker|seed|clip|fiducial"
_OTHERS = r"[gc]tv|rect|blad|bowel|parot|cord|spinal|brain|skin|lung|heart"
# A margin, a part or a difference: CTV+5, CTV_3mm, CTV_opt, CTV - Rectum.
DERIVED = re.compile(rf"\+\s*\d|\d\s*[mc]m|(?<![a-z])({_PARTS})|-\s*({_OTHERS})", re.IGNORECASE)
NEVER = ("MARKER", "ISOCENTER", *DEVICES)  # kinds of ROI that play no role by their name


def find(rois: Sequence[Roi], name: str) -> Roi:
    """By its exact name, or else whatever the letter case."""
    found = [r for r in rois if r.name == name] or [r for r in rois if r.name.casefold() == name.strip().casefold()]
    if not found:
        raise unknown("ROI", name, (roi.name for roi in rois))
    require(len(found) == 1, f"{len(found)} ROIs are named '{name}'. Rename one in the structure set.")
    return found[0]


def assign(rois: Sequence[Roi], given: Mapping[str, Sequence[str]], ask: bool = True) -> dict[str, list[Roi]]:
    """An empty name leaves a role unfilled. Without `ask`, so does a doubt about any role but `external`."""
    roles, doubts = {}, []
    for role, names in given.items():
        if role not in ROLES:
            raise unknown("role", role, ROLES)
        roles[role] = [find(rois, name) for name in names if name]
        for roi in roles[role]:
            require(roi.coverage or role != "ctv", f"The target '{roi.name}' is empty. Draw it, or name another.")
    free = [roi for roi in rois if roi.coverage and not any(roi in taken for taken in roles.values())]
    for role in (role for role in ROLES if role not in given):
        found = _candidates(free, role)
        if len(found) == 1:
            roles[role] = found
        elif found and (ask or role == "external"):
            doubts.append(f"{role} could be {' or '.join(repr(roi.name) for roi in found)}")
    if doubts:
        raise SteadybeamError(f"Ambiguous ROIs: {'; '.join(doubts)}. Choose each with --roi ROLE=NAME.")
    drawn = {role: [roi for roi in roles.get(role, []) if roi.coverage] for role in ROLES}
    return {role: found for role, found in drawn.items() if found}


def choices(rois: Sequence[Roi], given: Mapping[str, Sequence[str]]) -> str:
    """A line that says which ROI plays each role."""
    found = assign(rois, given, ask=False).items()
    listed = (f"{role} = {' + '.join(repr(roi.name) for roi in each)}" for role, each in found)
    return f"Roles: {', '.join(listed) or 'none'}."


def no_target(rois: Sequence[Roi]) -> SteadybeamError:
    empty = "".join(f"The target '{roi.name}' is empty. " for roi in _candidates(rois, "ctv") if not roi.coverage)
    names = ", ".join(repr(roi.name) for roi in rois if roi.coverage) or "none has a volume"
    return SteadybeamError(f"{empty}No ROI plays the role ctv. Name one with --roi ctv=NAME. ROIs: {names}.")


def _candidates(rois: Sequence[Roi], role: str) -> list[Roi]:
    if role == "external" and (typed := [roi for roi in rois if roi.kind == "EXTERNAL"]):
        return typed
    plain = [roi for roi in rois if roi.kind not in NEVER and not DERIVED.search(roi.name)]
    named = [roi for roi in plain if re.fullmatch(f"({ROLES[role]}){_TAGS}", _words(roi.name))]
    return named or [roi for roi in rois if role == "ctv" and roi.kind == "CTV"]


def _words(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name[:100]).encode("ascii", "ignore").decode()
    return " ".join(re.findall(r"[a-z0-9]+", plain.lower()))
