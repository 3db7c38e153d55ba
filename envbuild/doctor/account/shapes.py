"""The shapes of the lines that tools print and that files hold, in normalised text."""

from __future__ import annotations

import re

LOGGED = re.compile(
    r"(?:\S{1,60} ){0,5}?\W{0,2}(?:INFO|DEBUG|TRACE|WARN|WARNING|ERROR|Warning:)(?: ?[:\]|\[-]| [\d\[]|$)"
    r"|\S{1,60} (?:\[\d{1,3}\] )?(?:\S{1,60} )?NCCL INFO |(?:INFO|DEBUG|WARNING) "
    r"|\[?(?:\d{4}[-/]\d\d[-/]\d\d[ T]|\d\d-\d\d |[IW]\d{3,4} )?"
    r"\d\d:\d\d:\d\d[\d.,]{0,10}(?:\]| ?[:|-]| [A-Z\d]{2})"
    r"|\[(?:TM|Gloo|notice)\]|\S{1,300}:\d{1,6}: \w{0,40}Warning: |warnings\.warn\("
    r'|File "|Traceback \(most|[\w.]{1,100}(?:Error|Exception): |Received request |Receive: obj='
    r"|.{0,200}?(?:\d%\||\d% Completed|\d(?:it|B)/s|\ds/it)"
)
CAME_UP = re.compile(r'startup complete|server is fired up|Uvicorn running on|HTTP/[\d.]{1,3}" 2\d\d')
_VERSION = r"v?\d{1,8}(?:\.\w{1,14}){1,6}(?:[+-][\w.]{1,60})?"
_PACKAGE = r"[A-Za-z][\w.-]{0,80}"
PINNED = re.compile(
    rf"(?:\[(?:pip3?|conda)\] |[+-] )?{_PACKAGE}(?:\[[\w, -]{{1,80}}\])?"
    rf"(?:(?:,? ?(?:[<>=~!]=|[<>=]) ?\d[\w.*+!=-]{{0,80}}){{1,5}}(?: ?;.*| --hash\S+)?(?: \\)?"
    rf"| @ \S+|:? (?:{_VERSION}|20\d\d(?:[a-z]|\d{{4}}))"
    r"(?: \S*[\d/_]\S*){0,3}(?: (?:pypi|pip|uv|conda|nvidia|wheel|sdist"
    r"|conda-forge|defaults|pytorch))?)(?: #.*)?$"
    r"|(?:Successfully (?:un)?installed|Requirement already satisfied:|Installing collected packages:) "
    r"|(?:Collecting|Downloading|Using cached|Uninstalling) \S+(?: \(.*)?$|Looking in indexes: "
    r"|(?:Resolved|Prepared|Installed|Uninstalled|Audited) \d+ packages? in |@EXPLICIT"
    r"|Building wheels? for \S+(?: \(\S+\))?(?:: started| \.\.\. done)?$"
)
BARE_NAME = re.compile(rf"(?=[a-z]){_PACKAGE}(?:\[[\w, -]{{1,80}}\])?(?: #.*)?$")
LAYOUT = re.compile(
    r"[-=+|*#_~`:^ \[\]{}()\\\u2500-\u259f]*,?$|\.\.\.$|```\w{0,20}$|- \[[ xX]\] |<!--.*-->$|_No response_"
    r"|(?i:#* ?\W{0,3}(?:your current environment|describe the bug|checklist|reproduction|error traceback"
    r"|before submitting a new issue|the output of \W?python collect_env\.py)\W{0,3}$)"
)
"""Rules, fences, and what the engines' issue forms put into every report."""
OPENS_A_LISTING = re.compile(
    r"Collecting environment information|PyTorch version ?:|sys\.platform|CUDA available|Architecture: "
    r"|=+NVSMI LOG|\|? ?NVIDIA-SMI |Name: [\w.-]+$|Metadata-Version|nvcc: NVIDIA|GPU0 (?:GPU1|NIC0|CPU)"
    r"|[A-Z][a-z]{2} [A-Z][a-z]{2} \d\d? \d\d:\d\d:\d\d \d{4}$|=+ Serving Benchmark Result"
)
IN_A_LISTING = re.compile(
    r"[^:=]{1,60}?(?: ?:(?: |$)|::| ?= ?)|\||- |\[(?:pip3?|conda)\] |/\S+$|(?:GPU|NIC|mlx)\w{1,5} "
    r"|Copyright |Built on |Cuda compilation|Build cuda|uv is set|Collecting environment|[-=]{3}"
    r"|Versions of relevant|(?:[A-Za-z/]{1,12} ){0,3}[A-Z][a-z]{1,12}$"
)
"""Fields, rows and headings. Their values may be whole sentences, as in lscpu's notes."""
TOOLS_NOTE = re.compile(
    r"\||Vulnerability |Flags: |Requires:|cuDNN version|Required-by:|(?:X|SYS|NODE|PHB|PXB|PIX|NV#) = "
    r"|Build cuda|\[(?:pip3?|conda)\] "
    r"|[^:]{1,60}: ?(?:\S*[\d/]\S*|True|False|(?:Module )?Not Found|Could not collect)$"
)
"""Lines of a listing that no person added to it."""
DATA = re.compile(
    r"""[\[{ ]{0,4}(?:"[^"]{1,200}"|'[^']{1,200}') ?:|["'].*["'],$|\[\[?[\w.-]{1,80}\]\]?$"""
    r"|\{ ?[\w-]{1,40} = |(?:export )?[A-Za-z_][\w.-]{0,80}(?:=\S*$| ?= ?(?:[\"'\[{(]|[\w.]+(?:[(\[]|,?$)))"
    r"|(?:from [\w.]+ )?import [\w.]+(?:(?:, ?| as )\w+)*$|[\w.]{1,80}\((?:.*[),])?$"
    r"|(?:def|class|for|if|with|async) .*[(_=].*:$|for \w+ in \w+:$|--?[A-Za-z]\S*(?: \S+)?(?: \\)?$|\w+://\S+$"
)
"""JSON, TOML, variables and Python."""
ANSWER = re.compile(
    r"""["'](?:choices|generated_text|text|content|reasoning_content|response|output|message|detail|error)"""
    r"""["'] ?:|Generated text|(?:Completion|Request)Output\(|ChatCompletion\w{0,10}\(|Response\(text="""
)
"""Whether an answer is right, only its reader can tell."""
COMMAND = re.compile(
    r"(?:\(\S{1,60}\) )?(?:\S{0,200}\$ |\S{1,100}@\S{1,200}# |[!%](?=[a-z]))"
    r"|(?:[A-Z_\d]{2,60}=\S* |sudo |nohup ){0,20}(?:\S{0,200}/)?(?:python[\d.]{0,4}|pip3?|uv|conda"
    r"|apt(?:-get)?|docker|podman|kubectl|helm|curl|git|ray|srun|torchrun|export|cd|source|nvidia-smi|envbuild"
    r"|vllm|sglang|lmdeploy|mlx_lm\.\w{1,20}|hf)(?: (?!v?\d)|$)"
)
ARGUMENTS = re.compile(
    r"""(?<= )(?:--?[A-Za-z][\w.-]*(?:[ =](?!-)(?:'[^']*'?|"[^"]*"?|\S+))?|'[^']*'|"[^"]*"|#.*)"""
    r"""|(?<=install )(?:(?!(?:and|but|it|the|is|then) )\S+(?: |$)){1,40}$"""
    r"""|^\S*[$#] \S+|(?<=serve )\S+(?= -)|(?<=grep )\S+"""
)
"""The parts of a command that may hold any word."""
FIGURES = re.compile(
    r"(?:[-*] )?[A-Za-z][\w ()/%.,-]{0,50}: ?(?:\S*[\d/]|(?:True|False|N/A)$)|\|(?:[^|]{0,60}\|)+? ?\d.*\|$"
)
"""A field or a table's row with a number in it. Its name may be any word."""
SENTENCE = re.compile(r"\b(?:[A-Za-z']{1,20},? ){2}[a-z]{2}")
OPENS_YAML = re.compile(r"(?:apiVersion|kind): \S+$|[a-z][\w-]{1,60}:(?: &\S+)?$")
IN_YAML = re.compile(r"(?:- )?[\w./<-]{1,80}:(?: |$)|- \S|#|--\w")
